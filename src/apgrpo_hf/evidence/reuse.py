"""Takes over what the same models made of the same audio for another dataset."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from apgrpo_hf.dataset.columns import as_written, heard_by_each
from apgrpo_hf.dataset.manifest import EvidenceSource, Manifest
from apgrpo_hf.dataset.writing import SHARDS
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.journal import Journal, audio_key

_COLUMNS = ["audio", "anchors", "other_anchors", "ppg", "evidence_id"]


def recover_evidence(
    datasets: Iterable[Path], source: EvidenceSource, keys: set[str], journal: Journal
) -> None:
    """Each model's part is reused on its own, so a new anchor model does not rerun the CTC model."""
    for folder in datasets:
        try:
            if (other := Manifest.read(folder).evidence) is not None:
                _recover(folder, other, source, keys, journal)
        except InputError, OSError, pa.ArrowException:
            continue  # What cannot be read is made anew.


def _makers(source: EvidenceSource) -> set[str]:
    return {source.ppg_id}.union(*((model.words_id, model.aligned_id) for model in source.anchor_models))


def _recover(
    folder: Path, other: EvidenceSource, source: EvidenceSource, keys: set[str], journal: Journal
) -> None:
    makers = _makers(source) & _makers(other)
    missing = {maker: keys - journal.finished(maker) for maker in makers}
    for shard in sorted(folder.glob(SHARDS)):
        if not any(missing.values()):
            return
        with pq.ParquetFile(shard) as file:
            for batch in file.iter_batches(32, columns=_COLUMNS):
                found: dict[str, list] = {maker: [] for maker in makers}
                for index, row in enumerate(batch.drop_columns("ppg").to_pylist()):
                    if row.get("evidence_id") != other.id:
                        continue
                    key, frames = audio_key(row["audio"]["bytes"]), batch["ppg"].storage[index].values
                    results = {other.ppg_id: frames.flatten().to_numpy().reshape(len(frames), -1)}
                    for model, heard in zip(other.anchor_models, heard_by_each(row), strict=True):
                        results[model.aligned_id] = heard
                        results[model.words_id] = as_written(heard)
                    for maker in makers:
                        if key in missing[maker]:
                            missing[maker].remove(key)
                            found[maker].append((key, results[maker]))
                for maker, entries in found.items():
                    journal.add(maker, entries)
