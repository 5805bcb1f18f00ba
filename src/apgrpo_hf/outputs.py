"""Writes results without losing what is already there."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError


def require_unused(folder: Path, remedy: str = "pass --overwrite") -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; the output must be a folder.")
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another output folder, or {remedy}.")


def remove_own(folder: Path, patterns: Iterable[str]) -> None:
    """Remove an earlier result by its files' names, so that a user's other files there survive."""
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write in one step: a kill leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
