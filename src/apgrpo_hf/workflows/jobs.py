"""What a model does to one batch of FLAC clips. Each job loads its model when it first runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from apgrpo_hf import audio
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.evaluation.predicting import Prediction, predictions_of
from apgrpo_hf.evaluation.reranking import Reranker
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.perturbation import add_white_noise, seed_of
from apgrpo_hf.policies.base import Policy, Word
from apgrpo_hf.policies.codebook import Codebook
from apgrpo_hf.policies.loading import best_device, load_policy


@dataclass
class _PolicyJob:
    model: str
    language: str

    @cached_property
    def policy(self) -> Policy:
        policy = load_policy(self.model, self.language, device=best_device())
        # Merged, an adapter costs no time. In fewer bits, rounding would lose much of it.
        if policy.model.dtype == torch.float32:
            policy.merge_adapter()
        return policy


@dataclass
class Transcribe(_PolicyJob):
    snr: float | None = None
    reranking: EvidenceSource | None = None
    """The evidence by which to choose among several transcripts, if not greedily."""

    @cached_property
    def _reranker(self) -> Reranker | None:
        return Reranker(self.policy, self.reranking) if self.reranking else None

    def __call__(self, clips: list[tuple[str, bytes]]) -> list[Prediction]:
        """Each clip comes with its id, which seeds its noise."""
        return self.predict(
            [add_white_noise(audio.from_bytes(flac), self.snr, seed_of(name)) for name, flac in clips]
        )

    def predict(self, clips: Sequence[np.ndarray]) -> list[Prediction]:
        if self._reranker:
            return self._reranker(clips)
        return predictions_of(self.policy, self.policy.greedy(clips))


class HearWords(_PolicyJob):
    def __call__(self, clips: list[bytes]) -> list[list[Word]]:
        # Or a policy would be rewarded for copying the gaps.
        self.policy.forbid_placeholder()
        return self.policy.words(self.policy.greedy([audio.from_bytes(clip) for clip in clips]))


@dataclass
class HearSounds:
    model: str
    columns: list[int] | None

    @cached_property
    def posteriors(self) -> PosteriorModel:
        return PosteriorModel(self.model, best_device(), self.columns)

    def __call__(self, clips: list[bytes]) -> list[np.ndarray]:
        return self.posteriors([audio.from_bytes(clip) for clip in clips])


@dataclass
class HearTokens:
    name: str

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook.load(self.name)

    def __call__(self, clips: list[bytes]) -> list[list[int]]:
        return [self.codebook.tokens(audio.from_bytes(clip), best_device()).tolist() for clip in clips]
