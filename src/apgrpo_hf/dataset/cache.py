"""Opens Parquet shards as a memory-mapped split.

That needs an Arrow copy. `datasets` would keep it in its own cache, where a speaker's audio would outlive
their dataset. Ours lies in the dataset's folder, or where that is read-only, lasts only as long as we run.
"""

import hashlib
import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from filelock import FileLock

from apgrpo_hf.files.outputs import CACHE

_ROWS_AT_ONCE = 50


def open_split(folder: Path, name: str, shards: list[Path]) -> Dataset:
    # A shard may have been edited by hand.
    states = [(shard.name, shard.stat().st_size, shard.stat().st_mtime_ns) for shard in shards]
    home = _home(folder) / name
    home.mkdir(exist_ok=True)
    copy = home / f"{hashlib.sha256(repr(states).encode()).hexdigest()[:16]}.arrow"
    with FileLock(home.with_suffix(".lock")):
        if not copy.exists():
            for stale in home.iterdir():
                stale.unlink()
            _convert(shards, home / "draft")
            (home / "draft").replace(copy)
        return Dataset.from_file(str(copy))


def _home(folder: Path) -> Path:
    home = folder.resolve() / CACHE
    if not os.access(home if home.exists() else folder, os.W_OK):
        home = Path(_scratch().name, hashlib.sha256(bytes(home)).hexdigest()[:16])
    home.mkdir(0o700, exist_ok=True)
    return home


@cache
def _scratch() -> TemporaryDirectory:
    return TemporaryDirectory()


def _convert(shards: list[Path], target: Path) -> None:
    with pa.ipc.new_stream(str(target), pq.read_schema(shards[0])) as writer:
        for shard in shards:
            with pq.ParquetFile(shard) as file:
                for batch in file.iter_batches(_ROWS_AT_ONCE):
                    writer.write_batch(batch)
