"""Another system's transcripts, read from a file, to stand in for a baseline model."""

from collections.abc import Sequence
from pathlib import Path

from apgrpo_hf.corpora.metadata import TABLE_SUFFIXES
from apgrpo_hf.corpora.transcript_lists import read_transcript_list
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, read_table_or_lines
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.metrics import is_looping

_TEXT = dict.fromkeys(("text", "prediction", "hypothesis", "transcript", "predtext"), "text")
# A recogniser may well write "NA" or "None".
_COLUMNS = Columns({"id": "id", **_TEXT}, required=["id"], as_written=["id", "text"])


def read_hypotheses(path: Path, ids: Sequence[str]) -> list[Prediction]:
    """One for each id, in order. Other ids are passed over, so a file may cover a whole corpus."""
    texts = _by_id(path) if path.suffix.lower() in TABLE_SUFFIXES else read_transcript_list(path)
    if missing := [name for name in ids if name not in texts]:
        raise InputError(
            f"{path} has no text for {len(missing)} of the {len(ids)} clips, such as {missing[0]!r}. "
            "Where the system wrote nothing, give an empty one."
        )
    return [Prediction(texts[name], is_looping(texts[name])) for name in ids]


def _by_id(path: Path) -> dict[str, str]:
    _, rows = read_table_or_lines(path, _COLUMNS)
    if not any("text" in row for _, row in rows):
        raise InputError(f"{path} has no `text` column.")
    texts: dict[str, str] = {}
    for place, row in rows:
        if texts.setdefault(row["id"], row.get("text", "")) != row.get("text", ""):
            raise InputError(f"{place}: a second text for {row['id']}.")
    return texts
