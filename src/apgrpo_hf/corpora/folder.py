"""A user's own folder: recordings, with text files beside them or AudioFolder metadata."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from apgrpo_hf.corpora import metadata
from apgrpo_hf.corpora.files import clip_id, folded, list_files, piece_files, recordings, transcripts_beside
from apgrpo_hf.corpora.records import Corpus, Problems, Record, Span, description, piece_id
from apgrpo_hf.corpora.splits import (
    held_out_speakers,
    refuse_fold,
    split_by_transcripts,
    split_sparingly,
    test_on_all,
)
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Row
from apgrpo_hf.files.transcripts import UNEDITED_DRAFT, Drafts, read_transcript
from apgrpo_hf.spelling.phrases import phrases_file

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class _Entry(NamedTuple):
    table: Path | None
    row: Row
    span: Span | None


def read(source: Path, problems: Problems) -> list[Record]:
    files = list_files(source)
    audio = recordings(files, problems)
    of_pieces, phrases = piece_files(audio, files), phrases_file(source)
    claimed = {phrases, *(path for own in of_pieces.values() for path in own.values())}
    beside = transcripts_beside(audio, (path for path in files if path not in claimed), problems)
    tables = [path for path in files if path.name.lower() in metadata.FILE_NAMES]
    for path in files:
        if path not in tables and path.suffix.lower() in (*metadata.TABLE_SUFFIXES, ".json", ".parquet"):
            problems.skip(
                path, "a table that is read only if it is named metadata.csv, .tsv, .xlsx or .jsonl"
            )
    entries, drafts = _entries_by_recording(tables, audio, problems), Drafts()
    # Top-level folders name splits only if all of them do: a `test/` among others may test the microphone.
    folder_splits = {path: SPLIT_NAMES.get(path.relative_to(source).parts[0].lower()) for path in audio}
    by_folder = all(folder_splits.values())
    by_column = any(entry.row.get("split") for own in entries.values() for entry in own)
    records = []
    for path in audio:
        text = read_transcript(beside[path]) if path in beside else None
        if path in beside and beside[path] in drafts:
            text = None
            problems.keep_untranscribed(path, UNEDITED_DRAFT)
        elif tables and path not in entries and text is None:
            problems.keep_untranscribed(path, "not listed in the metadata")
        own = entries.get(path, [_Entry(None, {}, None)])
        for entry in own:
            split = entry.row.get("split") or (folder_splits[path] if by_folder else None)
            if by_column and not split:
                problems.skip(path, "the metadata gives other recordings a split, but not this one")
                continue
            record = _record(clip_id(path, source), path, entry, text, is_one_of_several=len(own) > 1)
            record.split, record.companions = (
                split,
                tuple(filter(None, (entry.table, beside.get(path), phrases))),
            )
            record.piece_files = of_pieces.get(path, {})
            records.append(record)
    _require_one_text_a_take(records)
    return records


def _record(whole: str, path: Path, entry: _Entry, text: str | None, *, is_one_of_several: bool) -> Record:
    """`text` is from a text file, and so is about the whole recording."""
    row, text = entry.row, None if entry.span else text
    if row.get("text") and text and text.split() and text.split() != row["text"].split():
        raise InputError(f"{path}: its text file and the metadata give different transcripts.")
    name = piece_id(whole, entry.span[0]) if entry.span and is_one_of_several else whole
    return Record(
        id=name,
        take=f"{row.get('speaker', '')}/take {row['take']}" if row.get("take") else name,
        path=path,
        text=row.get("text") or text or row.get("text", text),
        recording=whole if is_one_of_several else None,
        spans=(entry.span,) if entry.span else (),
        **description(row),
    )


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


def _entries_by_recording(
    tables: list[Path], audio: list[Path], problems: Problems
) -> dict[Path, list[_Entry]]:
    exact, by_name = set(audio), defaultdict(list)
    for path in audio:
        by_name[folded(path)].append(path)
        by_name[folded(path.with_suffix(""))].append(path)
    entries: dict[Path, list[_Entry]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for table in tables:
        rows, missing = metadata.read_metadata(table), []
        for place, row in rows:
            named = table.parent / row["file_name"].replace("\\", "/")
            found = [named] if named in exact else by_name.get(folded(named), [])
            if len(found) > 1:
                raise InputError(f"{place}: {row['file_name']} could be {found[0]} or {found[1]}.")
            if not found:
                missing.append(named)
                continue
            entry, earlier = _Entry(table, row, metadata.segment(row, place)), entries[found[0]]
            if any(not (entry.span and each.span) or entry.span[0] == each.span[0] for each in earlier):
                raise InputError(f"{place}: duplicate id, {found[0]} is listed twice.")
            if split := row.get("split"):
                if split.lower() not in SPLIT_NAMES:
                    raise InputError(f"{place}: the split {split!r} is not train, validation or test.")
                row["split"] = SPLIT_NAMES[split.lower()]
            if speaker := row.get("speaker"):
                # "Ann" and "ann" are one person, who must not be held out from herself.
                row["speaker"] = spellings.setdefault(speaker.casefold(), speaker)
            earlier.append(entry)
        if missing and len(missing) == len(rows):
            raise InputError(f"{table} names no recording that is there. Its first is {missing[0]}.")
        for named in missing:
            problems.skip(named, "listed in the metadata, but not in the folder")
    return dict(entries)


def gives_split_column(folder: Path) -> bool:
    tables = (path for path in list_files(folder) if path.name.lower() in metadata.FILE_NAMES)
    return any(row.get("split") for table in tables for _, row in metadata.read_metadata(table))


def gives_splits(folder: Path) -> bool:
    return any(record.split for record in read(folder.resolve(), Problems()))


def _unless_given(
    split: Callable[[list[Record], int], None], records: list[Record], fold: str | None, seed: int
) -> None:
    refuse_fold(fold)
    if not any(record.split for record in records):
        split(records, seed)


CORPUS = Corpus(
    read,
    {
        "seen-speakers": partial(_unless_given, split_by_transcripts),
        "few-held-out": partial(_unless_given, split_sparingly),
        "all-test": partial(_unless_given, test_on_all),
        "held-out-speakers": held_out_speakers,
    },
)
