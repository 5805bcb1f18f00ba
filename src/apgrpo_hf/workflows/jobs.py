"""What a model does to one batch of FLAC clips. Each job loads its model when it first runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apgrpo_hf import audio
from apgrpo_hf.evaluation.predicting import Prediction, predict
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.policies.base import Policy, Word
from apgrpo_hf.policies.loading import best_device, load_policy


@dataclass
class _PolicyJob:
    model: str
    language: str

    @cached_property
    def policy(self) -> Policy:
        return load_policy(self.model, self.language, device=best_device())


class Transcribe(_PolicyJob):
    def __call__(self, clips: list[bytes]) -> list[Prediction]:
        return list(predict(self.policy, map(audio.from_bytes, clips), len(clips)))


class HearWords(_PolicyJob):
    def __call__(self, clips: list[bytes]) -> list[list[Word]]:
        return self.policy.recognise([audio.from_bytes(clip) for clip in clips])


@dataclass
class HearSounds:
    model: str
    columns: list[int] | None

    @cached_property
    def posteriors(self) -> PosteriorModel:
        return PosteriorModel(self.model, best_device(), self.columns)

    def __call__(self, clips: list[bytes]) -> list[np.ndarray]:
        return self.posteriors([audio.from_bytes(clip) for clip in clips])
