"""Opens a prepared dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, DatasetDict

from apgrpo_hf.audio import decoding
from apgrpo_hf.dataset.cache import open_split
from apgrpo_hf.dataset.manifest import MANIFEST, EvidenceSource, Manifest
from apgrpo_hf.errors import InputError


@dataclass(frozen=True)
class PreparedDataset:
    folder: Path
    manifest: Manifest
    splits: DatasetDict

    @classmethod
    def open(cls, folder: str | Path) -> PreparedDataset:
        folder = Path(folder)
        manifest = Manifest.read(folder)
        splits = DatasetDict()
        for name, count in manifest.clips.items():
            shards = sorted(folder.glob(f"data/{name}-*.parquet"))
            try:
                if (found := sum(pq.read_metadata(shard).num_rows for shard in shards)) == count:
                    splits[name] = open_split(folder, name, shards)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{folder}: its {name} Parquet files do not open ({error}).") from error
            if found != count:
                raise InputError(
                    f"{folder}: data/{name}-*.parquet hold {found} clips, and {MANIFEST} says {count}. "
                    "Restore the files, or prepare it again."
                )
        return cls(folder, manifest, splits)

    def split(self, name: str, columns: Iterable[str] = ()) -> Dataset:
        """The split `name`, which must have `columns`."""
        if name not in self.splits:
            raise InputError(f"{self.folder} has no split {name!r}, only {', '.join(self.splits)}.")
        require_columns(self.splits[name], columns, f"{self.folder} ({name})")
        return with_array_ppg(self.splits[name])

    def evidence(self) -> EvidenceSource:
        """The one source of every clip's evidence."""
        source = self.manifest.evidence
        if source is None:
            raise InputError(
                f"{self.folder} has no `anchors` and `ppg` columns. Prepare it again without --no-evidence."
            )
        for name in self.splits:
            if set(self.split(name, ("anchors", "ppg", "evidence_id"))["evidence_id"]) != {source.id}:
                raise InputError(
                    f"{self.folder} ({name}) holds evidence from other models than its manifest's "
                    f"{source.anchor_model} and {source.ctc_model}. Prepare it again."
                )
        return source


def anchor_columns(dataset: Dataset) -> Dataset:
    return dataset.select_columns(
        [name for name in ("anchors", "other_anchors") if name in dataset.column_names]
    )


def require_columns(dataset: Dataset, columns: Iterable[str], label: str) -> None:
    if missing := [column for column in columns if column not in dataset.column_names]:
        raise InputError(f"{label} lacks the column {', '.join(f'`{column}`' for column in missing)}.")


def with_array_ppg(dataset: Dataset) -> Dataset:
    """PPGs as arrays: as nested lists they take longer to read than to score."""
    if "ppg" not in dataset.column_names:
        return dataset
    return dataset.with_format("numpy", columns=["ppg"], output_all_columns=True)


def without_text(dataset: Dataset) -> Dataset:
    return dataset.remove_columns("text") if "text" in dataset.column_names else dataset


def transcribed_rows(dataset: Dataset) -> list[int]:
    texts = dataset["text"] if "text" in dataset.column_names else []
    return [index for index, text in enumerate(texts) if text and text.strip()]


def waveform(row: Mapping[str, Any]) -> np.ndarray:
    return decoding.from_bytes(row["audio"]["bytes"])
