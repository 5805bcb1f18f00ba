"""What the listings share: their entries become the records that the same clips in a folder would."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apgrpo_hf.corpora import folder
from apgrpo_hf.corpora.files import clip_id
from apgrpo_hf.corpora.records import Corpus, Record, Span, description, piece_id
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, is_missing_mark

_DESCRIPTIONS = Columns(
    {
        **dict.fromkeys(("speaker", "speakerid", "clientid"), "speaker"),
        **{name: name for name in ("condition", "severity", "microphone")},
    },
    required=[],
)


@dataclass
class Entry:
    place: str
    """Where it is listed, for messages."""
    path: Path
    id: str | None = None
    text: Any = None
    span: Span | None = None
    split: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """All else that is known of it."""


def corpus_of(read: Callable[..., list[Record]], *, unpacks: bool = False) -> Corpus:
    return Corpus(read, folder.CORPUS.protocols, lists_its_files=True, unpacks=unpacks)


def splits_of(names: Sequence[str], source: Path | str) -> list[str | None]:
    """By a word of each part's name. A lone `train` is only what a list is called before it is split."""
    found = [
        {folder.SPLIT_NAMES.get(word) for word in re.findall(r"[a-z]+", name.lower())} - {None}
        for name in names
    ]
    if not any(found) or all(each == {"train"} for each in found):
        return [None] * len(names)
    if unclear := [name for name, each in zip(names, found, strict=True) if len(each) != 1]:
        raise InputError(
            f"{source}: {unclear[0]} must be named for one of train, validation and test, as others are."
        )
    return [each.pop() for each in found]


def located(name: str, listing: Path) -> Path:
    """A relative path starts beside its listing, or at a folder above it, or else at the working folder."""
    candidates = [*(root / name for root in listing.parents), Path(name).absolute()]
    return next(filter(Path.is_file, candidates), candidates[0]).resolve()


def span_of(start: Any, length: Any, place: str) -> Span:
    """A `length` of None reaches to the end of the file."""
    try:
        span = float(start), float("inf") if length is None else float(start) + float(length)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: its times must be seconds ({error}).") from error
    if not 0 <= span[0] < span[1]:
        raise InputError(f"{place}: a segment cannot run from {span[0]:g} to {span[1]:g} s.")
    return span


def records_of(entries: Sequence[Entry], source: Path | str) -> list[Record]:
    if not entries:
        raise InputError(f"{source} lists no clip that can be read.")
    if not any(entry.path.is_file() for entry in entries):
        raise InputError(f"{source} names no recording that is there. Its first is {entries[0].path}.")
    root = Path(os.path.commonpath([entry.path.parent for entry in entries]))
    uses, records = Counter(entry.path for entry in entries), []
    for entry in entries:
        if not isinstance(entry.text, str | None):
            raise InputError(f"{entry.place}: the transcript must be text, not {entry.text!r}.")
        whole, is_piece = clip_id(entry.path, root), uses[entry.path] > 1
        name = entry.id or (piece_id(whole, entry.span[0]) if entry.span and is_piece else whole)
        row = _DESCRIPTIONS.row(entry.columns.items(), entry.place)
        records.append(
            Record(
                id=name,
                take=name,
                path=entry.path,
                text="" if entry.text and is_missing_mark(entry.text) else entry.text,
                split=entry.split,
                recording=whole if is_piece else None,
                spans=(entry.span,) if entry.span else (),
                extras={key: value for key, value in entry.columns.items() if not _DESCRIPTIONS.name(key)},
                **description(row),
            )
        )
    return records
