"""Writes a prepared dataset, a few clips at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets import Features

from apgrpo_hf.dataset.manifest import MANIFEST, Manifest
from apgrpo_hf.outputs import write_text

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


def write_card(folder: Path, manifest: Manifest) -> None:
    """The card's header is what tells `datasets.load_dataset` where the splits are."""
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in manifest.clips]
    # `datasets` keys its cache on this header and the folder's last name, never on the files. Without the
    # content id it would answer with another dataset of the same name, or with this one's earlier version.
    config = {"config_name": "default", "description": manifest.content_id, "data_files": files}
    header = {"language": [manifest.language], "configs": [config]}
    sizes = ", ".join(f"{clips} {split}" for split, clips in manifest.clips.items())
    write_text(
        folder / "README.md",
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n"
        f"# {manifest.corpus}, prepared by apgrpo-hf\n\n"
        f"Clips under the `{manifest.protocol}` protocol: {sizes}. `{MANIFEST}` records the settings and the "
        f"models behind the evidence, and `{PROBLEMS}` the files that were left out.\n\n"
        "This folder holds people's voices and words. Treat it as health data.\n",
    )
