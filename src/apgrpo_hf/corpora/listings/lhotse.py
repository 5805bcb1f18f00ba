"""Lhotse manifests: cuts, or recordings with their supervisions. Lhotse itself is not needed."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apgrpo_hf.corpora.listings.entries import Entry, corpus_of, located, records_of, span_of, splits_of
from apgrpo_hf.corpora.records import Problems, Record
from apgrpo_hf.errors import InputError

Item = dict[str, Any]
_SAME_SECONDS = 1e-3


def read(source: Path, problems: Problems) -> list[Record]:
    manifests = [source]
    if source.is_dir():
        manifests = sorted(source.glob("*cuts*.jsonl*")) or sorted(source.glob("*supervisions*.jsonl*"))
    if not manifests:
        raise InputError(f"{source} holds no manifest of cuts or of supervisions, such as cuts.jsonl.gz.")
    entries = []
    for manifest, split in zip(manifests, splits_of([path.name for path in manifests], source), strict=True):
        try:
            for recording, supervision, offset in _supervised(manifest, problems):
                if entry := _entry(recording, supervision, offset, manifest, problems):
                    entry.split = split
                    entries.append(entry)
        except (KeyError, TypeError) as error:
            raise InputError(f"{manifest} is not a manifest of cuts or supervisions: {error!r}") from error
    return records_of(entries, source)


def _items(path: Path) -> list[Item]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            return [json.loads(line) for line in file if line.strip()]
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as JSON lines: {error}") from error


def _supervised(manifest: Path, problems: Problems) -> Iterator[tuple[Item, Item, float]]:
    """Each supervision, with its recording and the time from which it counts its own."""
    if "supervisions" in manifest.name:
        beside = manifest.with_name(manifest.name.replace("supervisions", "recordings"))
        recordings = {each["id"]: each for each in _items(beside)}
        yield from ((recordings[each["recording_id"]], each, 0.0) for each in _items(manifest))
        return
    for cut in _items(manifest):
        if cut["type"] not in ("MonoCut", "MultiCut") or "recording" not in cut:
            problems.skip(manifest, "a cut that is mixed, padded or without a recording", cut["id"])
            continue
        whole = {"id": cut["id"], "start": 0.0, "duration": cut["duration"], "channel": cut["channel"]}
        for each in cut["supervisions"] or [whole]:
            yield (
                cut["recording"],
                each | {"custom": cut.get("custom", {}) | each.get("custom", {})},
                cut["start"],
            )


def _entry(
    recording: Item, supervision: Item, offset: float, manifest: Path, problems: Problems
) -> Entry | None:
    name, channel = supervision["id"], supervision.get("channel", 0)
    wanted = sorted(channel) if isinstance(channel, list) else [channel]
    source = next((each for each in recording["sources"] if sorted(each["channels"]) == wanted), None)
    if recording.get("transforms") or source is None or source["type"] != "file":
        problems.skip(manifest, "its audio is transformed, or is not all the channels of one file", name)
        return None
    place, start, length = f"{manifest}, {name}", offset + supervision["start"], supervision["duration"]
    is_whole = abs(start) < _SAME_SECONDS and abs(length - recording["duration"]) < _SAME_SECONDS
    columns = {key: supervision[key] for key in ("speaker", "gender", "language") if key in supervision}
    return Entry(
        place,
        located(source["source"], manifest),
        name,
        supervision.get("text"),
        None if is_whole else span_of(start, length, place),
        columns=columns | supervision.get("custom", {}),
    )


CORPUS = corpus_of(read)
