"""Writes a prepared dataset, a few clips at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from apgrpo_hf.dataset.manifest import MANIFEST

PROBLEMS = "problems.jsonl"
SHARDS = "data/*-[0-9][0-9][0-9][0-9][0-9].parquet"
# The manifest marks a finished dataset, so it is the first to go.
OWN_FILES = (MANIFEST, "README.md", PROBLEMS, SHARDS)
_CLIPS_A_GROUP, _GROUPS_A_SHARD = 50, 40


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
