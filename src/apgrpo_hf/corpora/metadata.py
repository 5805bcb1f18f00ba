"""Reads an AudioFolder `metadata.csv` or `metadata.jsonl`, or the same table as a workbook."""

import math
from collections.abc import Collection
from pathlib import Path

from apgrpo_hf.audio.decoding import SUFFIXES
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import WORKBOOKS
from apgrpo_hf.files.tables import Columns, Row, read_table_or_lines, seconds

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *WORKBOOKS)
FILE_NAMES = tuple(f"metadata{suffix}" for suffix in TABLE_SUFFIXES)
_COLUMNS = Columns(
    {
        "filename": "file_name",
        **dict.fromkeys(("text", "transcript", "transcription", "sentence"), "text"),
        **dict.fromkeys(("speaker", "speakerid"), "speaker"),
        **{name: name for name in ("split", "condition", "severity", "microphone", "take", "duration")},
        **dict.fromkeys(("offset", "start", "starttime", "begin", "onset"), "start"),
        **dict.fromkeys(("end", "endtime", "stop"), "end"),
    },
    required=["file_name"],
    as_written=["file_name"],
    is_key=lambda cell: cell.lower().endswith(SUFFIXES),
)


def read_metadata(path: Path) -> list[tuple[str, Row]]:
    """Each row's known columns, with its place for messages."""
    header, rows = read_table_or_lines(path, _COLUMNS)
    _require_text_column(path, header)
    return rows


def segment(row: Row, place: str) -> tuple[float, float] | None:
    """The row's stretch of its file, in seconds. A `duration` alone only describes the file."""
    if not (row.get("start") or row.get("end")):
        return None
    start = seconds(row, "start", place) if row.get("start") else 0.0
    if row.get("end"):
        end = seconds(row, "end", place)
    else:
        end = start + seconds(row, "duration", place) if row.get("duration") else math.inf
    if end <= start:
        raise InputError(
            f"{place}: the segment ends at {end:g} s, which is not after its start at {start:g} s."
        )
    return start, end


def _require_text_column(path: Path, header: Collection[str]) -> None:
    """Transcripts under a name that we do not know would be passed over without a word."""
    unknown = [name for name in header if name.strip() and _COLUMNS.name(name) is None]
    if unknown and "text" not in map(_COLUMNS.name, header):
        raise InputError(
            f"{path}: no `text` column, but {', '.join(map(repr, unknown))}. Rename the column that holds "
            "the transcripts to `text`, or add an empty `text` column if there are none."
        )
