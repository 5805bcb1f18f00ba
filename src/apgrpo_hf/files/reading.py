"""Reads the text files that users write."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged: it is not whole JSON ({error.msg}).") from error


def holds(path: Path, mark: str) -> bool:
    """Whether there is a file with `mark` in it, which tells one of ours from a user's of the same name."""
    return path.is_file() and mark.encode() in path.read_bytes()


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {number}: not one JSON object a line ({error.msg}).") from error
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {number}: expected a JSON object.")
        yield number, row
