"""Batches of clips, their order, and what the policy hears of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import Trainer
from transformers.trainer_pt_utils import get_length_grouped_indices

from apgrpo_hf.audio.perturbation import add_white_noise, seed_of
from apgrpo_hf.dataset.reading import waveform


@dataclass
class Batch:
    """Not a mapping, so that Trainer leaves the rows as they are."""

    rows: list[dict[str, Any]]
    clips: list[np.ndarray]


def collate(rows: list[dict[str, Any]]) -> Batch:
    return Batch(rows, [waveform(row) for row in rows])


def with_noise(clip: np.ndarray, ratios: list[float | None], seed: int) -> np.ndarray:
    return add_white_noise(clip, ratios[seed % len(ratios)], seed)


def current_epoch(trainer: Trainer) -> int:
    return math.floor((trainer.state.epoch or 0) + 1e-6)


class ByLength(torch.utils.data.Sampler):
    """Trainer's own `group_by_length` draws from the global generator, so a resumed run would differ."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._lengths = trainer, trainer.train_dataset[trainer.args.length_column_name][:]

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        args, epoch = self._trainer.args, current_epoch(self._trainer)
        generator = torch.Generator().manual_seed(seed_of(args.seed, epoch))
        return iter(get_length_grouped_indices(self._lengths, args.clips_a_step, generator=generator))
