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


class RepeatedSteps(torch.utils.data.Sampler):
    """Shuffles the clips, and gives each step's `steps_a_rollout` times running."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._at_once = trainer, trainer.args.clips_a_step
        self._rollouts = math.ceil(len(trainer.train_dataset) / self._at_once)

    def __len__(self) -> int:
        return self._rollouts * self._at_once * self._trainer.args.steps_a_rollout

    def __iter__(self) -> Iterator[int]:
        args, clips = self._trainer.args, len(self._trainer.train_dataset)
        # From the step, so that the order does not rest on `set_epoch` getting through accelerate's wrappers.
        epoch = self._trainer.state.global_step // (self._rollouts * args.steps_a_rollout)
        order = torch.randperm(clips, generator=torch.Generator().manual_seed(seed_of(args.seed, epoch)))
        # The first clips fill up the last step.
        steps = order[torch.arange(self._rollouts * self._at_once) % clips].view(self._rollouts, -1)
        return iter(steps.repeat_interleave(args.steps_a_rollout, dim=0).flatten().tolist())
