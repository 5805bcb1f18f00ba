"""Reads the text files that users write."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from apgrpo_hf.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LEGACY = "windows-1252"
_WESTERN = {"en", "af", "br", "ca", "da", "de", "es", "eu", "fi", "fo", "fr", "gl", "id", "is", "it", "la"}
_WESTERN |= {"lb", "ms", "nl", "nn", "no", "oc", "pt", "sq", "sv", "sw", "tl"}
# What another code page, or UTF-8 with a damaged byte, looks like when it is read as Windows'.
_MISREAD = re.compile(r"[À-ÿ]{4}|[a-z][À-ÞŽŠŒ]|Ã[\x80-¿]|â€")


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 as Notepad saves it, or Windows-1252 as Excel does. Lines end in \\n."""
    decoded = _decode(path)
    text = decoded.unicode_markup or ""
    is_legacy = not (decoded.original_encoding or "utf").startswith("utf")
    if "\0" in text or (is_legacy and (decoded.original_encoding != _LEGACY or _MISREAD.search(text))):
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def require_unambiguous(paths: Iterable[Path], language: str) -> None:
    """Outside Western Europe, Windows has other code pages, which would be misread without a sign."""
    for path in () if language in _WESTERN else sorted(paths):
        if path.suffix.lower() not in WORKBOOKS and _decode(path).original_encoding == _LEGACY:
            raise InputError(
                f"{path}: its encoding cannot be told for the language {language!r}. Save it as UTF-8."
            )


def _decode(path: Path) -> UnicodeDammit:
    try:
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", _LEGACY])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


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


def is_hub_id(name: str | Path) -> bool:
    """A mistyped folder's name, which may be a patient's, is not sent anywhere if its parent is here."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name))) and not Path(name).parent.exists()
