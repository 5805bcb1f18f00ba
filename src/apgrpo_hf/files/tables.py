"""Reads a table as people really save it: any common separator, letter case, title or blank rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import WORKBOOKS, read_json_lines, read_text

Row = dict[str, str]
# What R, pandas, Excel and databases write for a missing value. In these cases, no one says them.
_MISSING = re.compile(r"NA|NaN|NULL|<NA>|[Nn]/[Aa]|\\N|#(N/A|NAME\?|REF!|VALUE!|NULL!|NUM!|DIV/0!|NV)")


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, str]
    """From a header's spelling, in lower case with no spaces, dashes or underscores, to our name."""
    required: Collection[str]
    as_written: Collection[str] = ()
    """Columns in which `NA` may be a name."""
    is_key: Callable[[str], bool] | None = None
    """Whether a cell of the first required column shows its line to be a row."""

    def name(self, spelling: str) -> str | None:
        return self.names.get(re.sub(r"[\s_\"-]", "", spelling).casefold())

    def is_header(self, cells: Iterable[str]) -> bool:
        return set(self.required) <= set(map(self.name, cells))

    def no_header(self, path: Path) -> InputError:
        return NoHeader(f"{path}: no header with {', '.join(f'`{name}`' for name in self.required)}.")

    def row(self, cells: Iterable[tuple[str, Any]], place: str) -> Row:
        """The known columns, stripped. A None is a missing column, and a mark such as `#N/A` an empty one."""
        row: Row = {}
        for spelling, value in cells:
            column = self.name(spelling)
            if column is None or value is None:
                continue
            if column in row:
                raise InputError(f"{place}: two columns give `{column}`. Keep one.")
            if isinstance(value, list | dict):
                raise InputError(f"{place}: `{spelling}` must be text.")
            row[column] = "" if _is_missing(value) and column not in self.as_written else cell_text(value)
        if missing := [column for column in self.required if not row.get(column)]:
            raise InputError(f"{place}: no `{missing[0]}`.")
        return row


def cell_text(value: Any) -> str:
    """A spreadsheet keeps every number as a float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _is_missing(value: Any) -> bool:
    return value is False or value != value or is_missing_mark(str(value))


def is_missing_mark(text: str) -> bool:
    return _MISSING.fullmatch(text.strip()) is not None


class NoHeader(InputError):
    pass


def read_table(path: Path, columns: Columns) -> tuple[list[str], list[tuple[str, Row]]]:
    """The header as written, and each row with its place (file and line) for messages."""
    is_workbook = path.suffix.lower() in WORKBOOKS
    (_, header), *records = _workbook_rows(path, columns) if is_workbook else _text_rows(path, columns)
    rows = []
    for place, cells in records:
        if cells == header or not any(map(cell_text, cells)):
            continue
        if not is_workbook and any(map(cell_text, cells[len(header) :])):
            raise InputError(
                f"{place}: more cells than the header has. "
                "Put text that holds the separator in double quotes."
            )
        rows.append((place, columns.row(zip(header, cells, strict=False), place)))
    return header, rows


def read_table_or_lines(path: Path, columns: Columns) -> tuple[list[str], list[tuple[str, Row]]]:
    """As `read_table`, and also for JSON lines, whose header is all of their keys."""
    if path.suffix.lower() != ".jsonl":
        return read_table(path, columns)
    objects = {f"{path}, line {line}": cells for line, cells in read_json_lines(path)}
    header = sorted({name for cells in objects.values() for name in cells})
    return header, [(place, columns.row(cells.items(), place)) for place, cells in objects.items()]


def read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            return {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"{path}: not a readable workbook ({error}).") from error


def _workbook_rows(path: Path, columns: Columns) -> list[tuple[str, list[Any]]]:
    """From the header on, of the one sheet that has it."""
    tables = {}
    for name, rows in read_sheets(path).items():
        headers = (index for index, cells in enumerate(rows) if columns.is_header(map(cell_text, cells)))
        if (first := next(headers, None)) is not None:
            rows[first] = list(map(cell_text, rows[first]))
            tables[name] = [(f"{path}, row {index + 1}", rows[index]) for index in range(first, len(rows))]
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {' and '.join(tables)} each hold a table. Keep one.")
    if not tables:
        raise columns.no_header(path)
    return next(iter(tables.values()))


def _text_rows(path: Path, columns: Columns) -> Iterator[tuple[str, list[str]]]:
    """From the header on."""
    lines = io.StringIO(read_text(path)).readlines()
    index, delimiter = _find_header(path, lines, columns)
    header = lines[index].split(delimiter)
    key = list(map(columns.name, header)).index(next(iter(columns.required)))

    def is_own_row(line: str) -> bool:
        cells = line.split(delimiter)
        if columns.is_key:
            return len(cells) > key and columns.is_key(cells[key].strip())
        return delimiter == "\t" and len(cells) == len(header)

    while index < len(lines):
        remaining = (lines[later] for later in range(index, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error as error:
            if delimiter != "\t":
                raise InputError(f"{path}, line {index + 1}: bad quoting ({error}).") from error
            used = 0
        # Most programs write tabs without quoting, so there a quotation mark is only part of what was said.
        if not used or any(map(is_own_row, lines[index + 1 : index + used])):
            cells, used = lines[index].rstrip("\n").split(delimiter), 1
        yield f"{path}, line {index + 1}", cells
        index += used


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str]:
    """The header is the first line with the required columns, and that line shows the separator."""
    for index, line in enumerate(lines):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if columns.is_header(line.split(delimiter)):
                return index, delimiter
    raise columns.no_header(path)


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


def seconds(row: Row, column: str, place: str) -> float:
    """As 75.25, 75,25 or 1:15.25. Times often have three decimals, so a point never marks thousands."""
    *larger, last = row[column].split(":")
    if len(larger) > 2 or not all(map(str.isdecimal, larger)):
        raise InputError(f"{place}: `{column}` must be seconds, or h:mm:ss, not {row[column]!r}.")
    padded = f"{last}0" if re.fullmatch(r"\d+\.\d{3}" if not larger else r"\d+[.,]\d{3}", last) else last
    return number({column: padded}, column, place) + sum(
        int(part) * 60**power for power, part in enumerate(reversed(larger), 1)
    )
