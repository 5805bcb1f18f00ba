"""Fits a codebook on a dataset, and stores a dataset's audio tokens in it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features
from tqdm import tqdm

from apgrpo_hf.audio import decoding
from apgrpo_hf.dataset.columns import TOKEN_COLUMNS
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.reading import PreparedDataset, waveform
from apgrpo_hf.dataset.writing import SHARDS
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.files.writing import write_text
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.hardware.team import spread
from apgrpo_hf.models.run import CARD
from apgrpo_hf.policies.text_lm.codebook import Codebook


@dataclass
class HearTokens:
    name: str

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook.load(self.name)

    def __call__(self, clips: list[bytes]) -> list[list[int]]:
        return [self.codebook.tokens(decoding.from_bytes(clip), best_device()).tolist() for clip in clips]


def fit_on_sample(
    dataset: PreparedDataset, encoder: str, layer: int | None, size: int, most_clips: int
) -> Codebook:
    """On a seeded sample of the training clips."""
    clips = dataset.split("train", ["audio"]).select_columns("audio")
    chosen = np.random.default_rng(0).permutation(len(clips))[:most_clips].tolist()
    sounds = (waveform(clips[index]) for index in tqdm(chosen, desc=encoder, unit="clip"))
    return Codebook.fit(sounds, encoder, layer, size, best_device())


def store_tokens(codebook: str, output: OutputFolder) -> None:
    """The dataset stays as it was until every shard has its tokens. A second run keeps finished shards."""
    folder, job = output.path, HearTokens(codebook)
    manifest = Manifest.read(folder)
    stamp = job.codebook.id
    drafts = {
        shard: output.file(f"data/.{shard.name}.{manifest.content_id}.{stamp}")
        for shard in sorted(folder.glob(SHARDS))
        if not _holds(shard, stamp)
    }
    for shard, draft in drafts.items():
        if not draft.exists():
            unfinished = output.file(f"data/.{shard.name}.draft")
            _write_with_tokens(shard, unfinished, job)
            unfinished.replace(draft)
    if not drafts:
        return
    # The card's id makes `datasets.load_dataset` read the files again. In YAML, a letter keeps it text.
    content_id = "t" + hashlib.sha256(f"{manifest.content_id}/{stamp}".encode()).hexdigest()[:15]
    if (card := folder / CARD).is_file():
        write_text(card, card.read_text(encoding="utf-8").replace(manifest.content_id, content_id))
    for shard, draft in drafts.items():
        draft.replace(shard)
    replace(manifest, content_id=content_id).write(folder)


def _holds(shard: Path, stamp: str) -> bool:
    with pq.ParquetFile(shard) as file:
        return "codebook_id" in file.schema_arrow.names and set(
            file.read(["codebook_id"])[0].to_pylist()
        ) == {stamp}


def _write_with_tokens(shard: Path, output: Path, job: HearTokens) -> None:
    with pq.ParquetFile(shard) as file:
        schema = Features(Features.from_arrow_schema(file.schema_arrow) | TOKEN_COLUMNS).arrow_schema
        groups = range(file.num_row_groups)
        sounds = (
            [clip["bytes"] for clip in file.read_row_group(i, ["audio"])[0].to_pylist()] for i in groups
        )
        with pq.ParquetWriter(output, schema) as writer:
            for index, tokens in zip(tqdm(groups, desc=shard.name), spread(job, sounds), strict=True):
                table = file.read_row_group(index)
                columns = dict(zip(table.column_names, table.columns, strict=True))
                columns |= {"audio_tokens": tokens, "codebook_id": [job.codebook.id] * len(tokens)}
                writer.write_table(pa.table(columns, schema=schema))
