"""Reads an AudioFolder `metadata.csv` or `metadata.jsonl`, as people really save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.textfiles import read_json_lines, read_text

FILE_NAMES = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
_COLUMNS = {
    "filename": "file_name",
    "text": "text",
    "transcript": "text",
    "transcription": "text",
    "sentence": "text",
    "speaker": "speaker",
    "speakerid": "speaker",
    "split": "split",
    "condition": "condition",
    "severity": "severity",
}
Row = dict[str, str]


def read_metadata(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield each row's known columns with its line number. A JSON null is a missing column."""
    rows = _json_rows(path) if path.suffix.lower() == ".jsonl" else _csv_rows(path)
    for line, cells in rows:
        row: Row = {}
        for name, value in cells:
            column = _column(name)
            if column is None or value is None:
                continue
            if column in row:
                raise InputError(f"{path}, line {line}: two columns give `{column}`. Keep one.")
            if isinstance(value, list | dict):
                raise InputError(f"{path}, line {line}: `{name}` must be text.")
            row[column] = str(value).strip()
        if not row.get("file_name"):
            raise InputError(f"{path}, line {line}: no `file_name`.")
        yield line, row


def _column(name: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\s_-]", "", name).casefold())


def _require_text_column(path: Path, names: Iterable[str]) -> None:
    """Transcripts under a name that we do not know would be passed over without a word."""
    unknown = [name for name in names if name.strip() and _column(name) is None]
    if unknown and "text" not in map(_column, names):
        raise InputError(
            f"{path}: no `text` column, but {', '.join(map(repr, unknown))}. Rename the column that holds "
            "the transcripts to `text`, or add an empty `text` column if there are none."
        )


def _json_rows(path: Path) -> Iterator[tuple[int, Iterable[tuple[str, Any]]]]:
    rows = list(read_json_lines(path))
    _require_text_column(path, sorted({name for _, row in rows for name in row}))
    for line, row in rows:
        yield line, row.items()


def _csv_rows(path: Path) -> Iterator[tuple[int, Iterable[tuple[str, Any]]]]:
    lines = io.StringIO(read_text(path)).readlines()
    title_lines, delimiter = _find_header(path, lines)
    reader = csv.reader(lines[title_lines:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        _require_text_column(path, header)
        for cells in reader:
            line = title_lines + reader.line_num
            if cells == header or not any(cell.strip() for cell in cells):
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: more cells than the header has. "
                    f"Put text that holds {delimiter!r} in double quotes."
                )
            yield line, zip(header, cells, strict=False)
    except csv.Error as error:
        raise InputError(f"{path}, line {title_lines + reader.line_num}: bad quoting ({error}).") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The header is the first line with a `file_name` cell, and that line shows the separator."""
    for index, line in enumerate(lines):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if any(_column(cell.strip().strip('"')) == "file_name" for cell in line.split(delimiter)):
                return index, delimiter
    raise InputError(f"{path}: no header with a `file_name` column.")
