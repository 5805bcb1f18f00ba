"""Finds the top-level folders that ship inside the wheel."""

import shutil
from pathlib import Path

from apgrpo_hf.files.outputs import Contents, OutputFolder


def shipped_folder(name: str) -> Path:
    package = Path(__file__).parents[1]
    # An editable install runs from the checkout, where the folder stands beside src/.
    return package / name if (package / name).is_dir() else package.parents[1] / name


def copy_recipes(output: Path) -> None:
    OutputFolder(output, Contents("recipes")).require_unused("empty it")
    shutil.copytree(shipped_folder("recipes"), output, dirs_exist_ok=True)
