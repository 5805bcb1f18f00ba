"""Chooses among several of a model's transcripts by the reward, with no training."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.evidence.source import describe_source
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.inference.predicting import Prediction, predictions_of
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.rewards.consensus import ConsensusReward
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.rewards.default import DefaultReward

SAMPLES, _TEMPERATURE = 8, 0.7


class Reranker:
    """The model is its own anchor model, and the candidates are its greedy transcript and some samples."""

    def __init__(
        self, model: str, ctc_model: str | None, language: str, device: torch.device | str | None = None
    ) -> None:
        self._source = source = describe_source([model], ctc_model, language)
        self._device = torch.device(device or best_device())
        self._speller = source.speller()
        # Agreeing with the anchor model would always choose the greedy text. Consensus takes its place.
        context = RewardContext(source.language, lambda: source)
        self._rewards: list[Any] = [DefaultReward(context, transcript_weight=0), ConsensusReward(context)]

    @cached_property
    def _posteriors(self) -> PosteriorModel:
        return PosteriorModel(self._source, self._device)

    @torch.no_grad()
    def __call__(self, policy: Policy, clips: Sequence[np.ndarray]) -> list[Prediction]:
        greedy = predictions_of(policy, policy.greedy(clips))
        sampled = predictions_of(policy, policy.sample(clips, SAMPLES, _TEMPERATURE, [0] * len(clips)))
        return [
            self._choose([greedy[index], *sampled[index * SAMPLES : (index + 1) * SAMPLES]], ppg, len(clip))
            for index, (clip, ppg) in enumerate(zip(clips, self._posteriors(clips), strict=True))
        ]

    def _choose(self, candidates: list[Prediction], ppg: np.ndarray, length: int) -> Prediction:
        texts, seconds = [each.text for each in candidates], length / SAMPLE_RATE
        anchors = align_words(candidates[0].scored_words, ppg, seconds, self._speller)
        columns = {"anchors": anchors, "ppg": ppg, "duration": seconds, "evidence_id": self._source.id}
        repeated = {name: [value] * len(texts) for name, value in (columns | {"id": ""}).items()}
        return candidates[
            int(np.sum([reward(texts, **repeated) for reward in self._rewards], axis=0).argmax())
        ]
