"""Reads a table as people really save it: any common separator, letter case, title or blank rows."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text

Row = dict[str, str]


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, str]
    """From a header's spelling, in lower case with no spaces, dashes or underscores, to our name."""
    required: Collection[str]

    def name(self, spelling: str) -> str | None:
        return self.names.get(re.sub(r"[\s_\"-]", "", spelling).casefold())

    def row(self, cells: Iterable[tuple[str, Any]], place: str) -> Row:
        """The known columns, stripped. A None is a missing column."""
        row: Row = {}
        for spelling, value in cells:
            column = self.name(spelling)
            if column is None or value is None:
                continue
            if column in row:
                raise InputError(f"{place}: two columns give `{column}`. Keep one.")
            if isinstance(value, list | dict):
                raise InputError(f"{place}: `{spelling}` must be text.")
            row[column] = str(value).strip()
        if missing := [column for column in self.required if not row.get(column)]:
            raise InputError(f"{place}: no `{missing[0]}`.")
        return row


class NoHeader(InputError):
    pass


def read_table(path: Path, columns: Columns) -> tuple[list[str], list[tuple[str, Row]]]:
    """The header as written, and each row with its place (file and line) for messages."""
    lines = io.StringIO(read_text(path)).readlines()
    title_lines, delimiter = _find_header(path, lines, columns)
    reader = csv.reader(lines[title_lines:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(reader)
        for cells in reader:
            place = f"{path}, line {title_lines + reader.line_num}"
            if cells == header or not any(cell.strip() for cell in cells):
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{place}: more cells than the header has. "
                    f"Put text that holds {delimiter!r} in double quotes."
                )
            rows.append((place, columns.row(zip(header, cells, strict=False), place)))
    except csv.Error as error:
        raise InputError(f"{path}, line {title_lines + reader.line_num}: bad quoting ({error}).") from error
    return header, rows


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str]:
    """The header is the first line with the required columns, and that line shows the separator."""
    for index, line in enumerate(lines):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if set(columns.required) <= set(map(columns.name, line.split(delimiter))):
                return index, delimiter
    raise NoHeader(f"{path}: no header with {', '.join(f'`{name}`' for name in columns.required)}.")


def number(row: Row, column: str, place: str) -> float:
    """A number from 0 up, with a decimal point or comma."""
    text = row[column]
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        raise InputError(
            f"{place}: `{column}` is {text}, which may have a thousands separator or decimals. "
            "Save numbers with no thousands separator, and not with exactly three decimals."
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{place}: `{column}` must be a number from 0 up, not {text!r}.")
    return value
