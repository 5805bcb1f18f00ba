"""Writes a prepared dataset, a few clips at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from apgrpo_hf.dataset.manifest import MANIFEST, Manifest
from apgrpo_hf.files.outputs import Contents
from apgrpo_hf.files.reading import holds
from apgrpo_hf.models.run import CARD

PROBLEMS = "problems.jsonl"
SHARDS = "data/*-[0-9][0-9][0-9][0-9][0-9].parquet"
UNFINISHED, JOURNAL = ".unfinished", "journal.sqlite"
_CLIPS_A_GROUP, _GROUPS_A_SHARD = 50, 40


def _version_1_files(folder: Path) -> Iterator[str]:
    if (folder / UNFINISHED / JOURNAL).is_file():
        yield UNFINISHED
    if holds(folder / MANIFEST, '"content_id"'):
        splits = Manifest.read(folder).clips
        yield from (MANIFEST, PROBLEMS)
        yield from (f"data/{path.name}" for path in folder.glob(SHARDS) if path.name.split("-")[0] in splits)
        yield from (f"data/{path.name}" for path in folder.glob("data/.*.parquet.*"))
        if holds(folder / CARD, "prepared by apgrpo-hf"):
            yield CARD


DATASET = Contents("dataset", (MANIFEST, CARD, PROBLEMS, SHARDS, UNFINISHED), _version_1_files)


def _in_groups(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    remaining = iter(rows)
    while group := list(islice(remaining, _CLIPS_A_GROUP)):
        yield group


def write_split(folder: Path, split: str, rows: Iterable[dict[str, Any]], features: Features) -> None:
    (folder / "data").mkdir(parents=True, exist_ok=True)
    groups = _in_groups(rows)
    for shard, first in zip(count(), groups):
        with pq.ParquetWriter(
            folder / "data" / f"{split}-{shard:05}.parquet", features.arrow_schema
        ) as writer:
            for group in chain([first], islice(groups, _GROUPS_A_SHARD - 1)):
                writer.write_table(pa.Table.from_pylist(group, features.arrow_schema))
