"""NeMo manifests: JSON lines with `audio_filepath`, `text`, and perhaps `offset` and `duration`."""

from pathlib import Path

from apgrpo_hf.corpora.listings.entries import Entry, corpus_of, located, records_of, span_of, splits_of
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.reading import read_json_lines


def read(source: Path, problems: Problems) -> list[Record]:
    manifests = sorted([*source.glob("*.json"), *source.glob("*.jsonl")]) if source.is_dir() else [source]
    entries = []
    for manifest, split in zip(manifests, splits_of([path.stem for path in manifests], source), strict=True):
        for line, cells in read_json_lines(manifest):
            place, name = f"{manifest}, line {line}", cells.pop("audio_filepath", None)
            if not isinstance(name, str):
                raise InputError(f"{place}: `audio_filepath` must name one file.")
            offset, duration = cells.pop("offset", None), cells.pop("duration", None)
            # Alone, a duration only describes the file. To NeMo, one of 0 means the rest of it.
            span = None if offset is None else span_of(offset, duration or None, place)
            entries.append(
                Entry(place, located(name, manifest), None, cells.pop("text", None), span, split, cells)
            )
    return records_of(entries, source)


CORPUS = corpus_of(read)
