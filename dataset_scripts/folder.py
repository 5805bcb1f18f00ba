"""Build a dataset from your own recordings: python dataset_scripts/folder.py SOURCE OUTPUT [options]

From Python, `build` takes the options of `apgrpo_hf.prepare`.
"""

import sys
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from apgrpo_hf import prepare
from apgrpo_hf.cli import main


def build(source: str | Path, output: str | Path, **options: Any) -> DatasetDict:
    return prepare("folder", source, output, **options)


if __name__ == "__main__":
    sys.exit(main(["prepare", "folder", *sys.argv[1:]]))
