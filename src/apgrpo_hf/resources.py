"""Finds the top-level folders that ship inside the wheel."""

import shutil
from pathlib import Path

from apgrpo_hf.outputs import require_unused


def shipped_folder(name: str) -> Path:
    package = Path(__file__).parent
    # An editable install runs from the checkout, where the folder stands beside src/.
    return package / name if (package / name).is_dir() else package.parents[1] / name


def copy_recipes(output: Path) -> None:
    require_unused(output, "empty it")
    shutil.copytree(shipped_folder("recipes"), output, dirs_exist_ok=True)
