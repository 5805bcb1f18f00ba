"""Finds the top-level folders that ship inside the wheel."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    package = Path(__file__).parent
    # An editable install runs from the checkout, where the folder stands beside src/.
    return package / name if (package / name).is_dir() else package.parents[1] / name
