"""The diagnoses and MMSE scores that come with the dementia corpora."""

from collections.abc import Iterable
from pathlib import Path

from apgrpo_hf.corpora.records import CONTROL, UNDIAGNOSED, Record
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, Row, number, read_table

_COLUMNS = Columns(
    {"id": "id", "adressfname": "id", "dx": "diagnosis", "label": "diagnosis", "mmse": "mmse"},
    required=["id"],
)
_CONDITIONS = {
    **dict.fromkeys(("cn", "cc", "control", "hc", "healthy", "0"), CONTROL),
    "mci": "mci",
    **dict.fromkeys(
        ("ad", "cd", "dementia", "probablead", "possiblead", "decline", "no_decline", "1"), "dementia"
    ),
}
_MMSE_BANDS = ((0, 9), (10, 19), (20, 24), (25, 30))
_NOT_GIVEN = ("", "na", "n/a", "nan")


class Diagnoses:
    def __init__(self, tables: Iterable[Path]) -> None:
        self._rows: dict[str, list[tuple[Path, str, Row]]] = {}
        for path in tables:
            for place, row in read_table(path, _COLUMNS)[1]:
                # An unknown word for "control" would put that person in the patients' figures.
                if row.get("diagnosis", "").lower() not in (*_CONDITIONS, *_NOT_GIVEN):
                    raise InputError(
                        f"{place}: the diagnosis {row['diagnosis']!r} is none of {', '.join(_CONDITIONS)}."
                    )
                self._rows.setdefault(row["id"].casefold(), []).append((path, place, row))

    def describe(self, record: Record, folders: Iterable[str], group: str | None) -> None:
        """The condition comes from a table, else the transcript's `group`, else a folder's name."""
        rows = self._rows.get(record.path.stem.casefold(), [])
        given = [*(row.get("diagnosis", "").lower() for _, _, row in rows), (group or "").lower()]
        given += [name.lower() for name in folders if name.lower() in _CONDITIONS and not name.isdigit()]
        known = next((label for label in given if label not in _NOT_GIVEN), UNDIAGNOSED)
        record.condition = _CONDITIONS.get(known, known)
        for path, place, row in rows:
            record.companions += (path,)
            if row.get("mmse", "").lower() not in _NOT_GIVEN:
                record.severity = _band(number(row, "mmse", place), place)


def _band(score: float, place: str) -> str:
    for low, high in _MMSE_BANDS:
        if score < high + 1:
            return f"MMSE {low}-{high}"
    raise InputError(f"{place}: an MMSE score is at most 30, not {score:g}.")
