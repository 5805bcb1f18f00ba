"""A user's own folder: recordings, with text files beside them or AudioFolder metadata."""

import os
import unicodedata
from pathlib import Path

from apgrpo_hf.corpora import metadata
from apgrpo_hf.corpora.files import clip_id, list_files, recordings, transcripts_beside
from apgrpo_hf.corpora.records import CONTROL, Corpus, Problems, Record
from apgrpo_hf.corpora.splits import held_out_speakers, refuse_fold, split_by_transcripts
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_text
from apgrpo_hf.files.tables import Row

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read(source: Path, problems: Problems) -> list[Record]:
    files = list_files(source)
    audio = recordings(files, problems)
    beside = transcripts_beside(audio, files, problems)
    tables = [path for path in files if path.name.lower() in metadata.FILE_NAMES]
    rows = _rows_by_recording(tables, files, problems)
    # Top-level folders name splits only if all of them do: a lone `test/` may be a test of the microphone.
    folder_splits = {path: _SPLIT_NAMES.get(path.relative_to(source).parts[0].lower()) for path in audio}
    by_folder = all(folder_splits.values()) and "train" in folder_splits.values()
    by_column = any(row.get("split") for _, row in rows.values())

    records = []
    for path in audio:
        table, row = rows.get(path, (None, {}))
        split = row.get("split") or (folder_splits[path] if by_folder else None)
        if by_column and not split:
            problems.skip(path, "the metadata gives other recordings a split, but not this one")
            continue
        text = read_text(beside[path]) if path in beside else None
        if row.get("text") and text and text.split() and text.split() != row["text"].split():
            raise InputError(f"{path}: its text file and the metadata give different transcripts.")
        if tables and not row and text is None:
            problems.keep_untranscribed(path, "not listed in the metadata")
        records.append(
            Record(
                id=clip_id(path, source),
                take=f"{row.get('speaker', '')}/take {row['take']}"
                if row.get("take")
                else clip_id(path, source),
                speaker=row.get("speaker") or "unknown",
                path=path,
                text=row.get("text") or text or row.get("text", text),
                split=split,
                condition=CONTROL
                if row.get("condition", "").lower() == CONTROL
                else row.get("condition") or None,
                severity=row.get("severity") or None,
                microphone=row.get("microphone") or None,
                companions=tuple(filter(None, (table, beside.get(path)))),
            )
        )
    _require_one_text_a_take(records)
    return records


def _require_one_text_a_take(records: list[Record]) -> None:
    """A `take` column that counts attempts would tie unrelated recordings together."""
    first_of: dict[str, Record] = {}
    for record in filter(lambda record: record.text, records):
        first = first_of.setdefault(record.take, record)
        if str(first.text).split() != str(record.text).split():
            raise InputError(
                f"{first.path} and {record.path} have the same `take`, but other transcripts. "
                "A take is one act of speaking: rename the column if it means something else."
            )


def _fold(path: Path) -> str:
    """A path as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", os.path.normpath(path.absolute())).casefold()


def _rows_by_recording(
    tables: list[Path], files: list[Path], problems: Problems
) -> dict[Path, tuple[Path, Row]]:
    exact, folded = set(files), {_fold(path): path for path in files}
    rows: dict[Path, tuple[Path, Row]] = {}
    spellings: dict[str, str] = {}
    for table in tables:
        for place, row in metadata.read_metadata(table):
            named = table.parent / row["file_name"].replace("\\", "/")
            path = named if named in exact else folded.get(_fold(named))
            if path is None:
                problems.skip(named, "listed in the metadata, but not in the folder")
                continue
            if path in rows:
                raise InputError(f"{place}: duplicate id, {path} is listed twice.")
            if split := row.get("split"):
                if split.lower() not in _SPLIT_NAMES:
                    raise InputError(f"{place}: the split {split!r} is not train, validation or test.")
                row["split"] = _SPLIT_NAMES[split.lower()]
            if speaker := row.get("speaker"):
                # "Ann" and "ann" are one person, who must not be held out from herself.
                row["speaker"] = spellings.setdefault(speaker.casefold(), speaker)
            rows[path] = (table, row)
    return rows


def _seen_speakers(records: list[Record], fold: str | None, seed: int) -> None:
    refuse_fold(fold)
    if not any(record.split for record in records):
        split_by_transcripts(records, seed)


CORPUS = Corpus(read, {"seen-speakers": _seen_speakers, "held-out-speakers": held_out_speakers})
