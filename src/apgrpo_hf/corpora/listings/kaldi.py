"""Kaldi data folders: `wav.scp`, and perhaps `text`, `segments` and `utt2spk`."""

import re
from collections.abc import Iterator
from pathlib import Path

from apgrpo_hf.corpora.listings.entries import Entry, corpus_of, located, records_of, span_of, splits_of
from apgrpo_hf.corpora.records import Problems, Record, Span
from apgrpo_hf.corpora.transcript_lists import read_transcript_list
from apgrpo_hf.errors import InputError

_ONLY_DECODES = re.compile(r"flac(?: -[cds]+)+ (.+?) ?\|")
_OF_FEATURES = ("utt2dur", "utt2num_frames")


def read(source: Path, problems: Problems) -> list[Record]:
    source = source.parent if source.is_file() else source
    lists = list(source.glob("wav.scp")) or sorted(source.glob("*/wav.scp"))
    if not lists:
        raise InputError(f"{source} holds no wav.scp, and nor do its folders.")
    splits = splits_of([path.parent.name for path in lists], source)
    return records_of(
        [each for pair in zip(lists, splits, strict=True) for each in _entries(*pair, problems)], source
    )


def _entries(listing: Path, split: str | None, problems: Problems) -> Iterator[Entry]:
    folder = listing.parent
    paths = {name: _path(value, name, listing) for name, value in read_transcript_list(listing).items()}
    texts = read_transcript_list(folder / "text") if (folder / "text").is_file() else {}
    columns = {
        "speaker" if path.name == "utt2spk" else path.name.removeprefix("utt2"): read_transcript_list(path)
        for path in sorted(folder.glob("utt2*"))
        if path.name not in _OF_FEATURES and not path.suffix
    }
    pieces: dict[str, tuple[str, Span | None]] = {name: (name, None) for name in paths}
    if (segments := folder / "segments").is_file():
        pieces = {
            name: _segment(value, f"{segments}, {name}")
            for name, value in read_transcript_list(segments).items()
        }
    for name in texts.keys() - pieces.keys():
        problems.skip(folder / "text", "a transcript of no listed audio", name)
    for name, (recording, span) in pieces.items():
        if recording not in paths:
            raise InputError(f"{segments}: {name} is cut from {recording}, which wav.scp lacks.")
        own = {column: values.get(name) for column, values in columns.items()}
        yield Entry(f"{folder}, {name}", paths[recording], name, texts.get(name), span, split, own)


def _path(value: str, name: str, listing: Path) -> Path:
    if found := _ONLY_DECODES.fullmatch(value):
        value = found[1]
    if value.endswith("|") or re.search(r"\.ark:\d+$", value):
        raise InputError(
            f"{listing}: {name} is a command or an archive, and neither is opened. List audio files."
        )
    return located(value, listing)


def _segment(value: str, place: str) -> tuple[str, Span]:
    try:
        recording, start, end = value.split()
        # An end of -1 is that of the recording.
        return recording, span_of(start, None if float(end) == -1 else float(end) - float(start), place)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: a segment is a recording's name, a start and an end.") from error


CORPUS = corpus_of(read)
