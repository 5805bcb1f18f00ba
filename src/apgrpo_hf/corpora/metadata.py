"""Reads an AudioFolder `metadata.csv` or `metadata.jsonl`."""

from collections.abc import Collection
from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json_lines
from apgrpo_hf.files.tables import Columns, Row, read_table

FILE_NAMES = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
_COLUMNS = Columns(
    {
        "filename": "file_name",
        **dict.fromkeys(("text", "transcript", "transcription", "sentence"), "text"),
        **dict.fromkeys(("speaker", "speakerid"), "speaker"),
        **{name: name for name in ("split", "condition", "severity", "microphone", "take")},
    },
    required=["file_name"],
)


def read_metadata(path: Path) -> list[tuple[str, Row]]:
    """Each row's known columns, with its place for messages."""
    if path.suffix.lower() == ".jsonl":
        objects = {f"{path}, line {line}": cells for line, cells in read_json_lines(path)}
        header = sorted({name for cells in objects.values() for name in cells})
        rows = [(place, _COLUMNS.row(cells.items(), place)) for place, cells in objects.items()]
    else:
        header, rows = read_table(path, _COLUMNS)
    _require_text_column(path, header)
    return rows


def _require_text_column(path: Path, header: Collection[str]) -> None:
    """Transcripts under a name that we do not know would be passed over without a word."""
    unknown = [name for name in header if name.strip() and _COLUMNS.name(name) is None]
    if unknown and "text" not in map(_COLUMNS.name, header):
        raise InputError(
            f"{path}: no `text` column, but {', '.join(map(repr, unknown))}. Rename the column that holds "
            "the transcripts to `text`, or add an empty `text` column if there are none."
        )
