"""What an evidence model does to one batch of FLAC clips. Each job loads its model when it first runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apgrpo_hf.audio import decoding
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.evidence.ppg import PosteriorModel
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies.abilities import Abstains
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import PolicySource, load_for_inference


@dataclass
class HearWords:
    model: str
    language: str

    @cached_property
    def _policy(self) -> Policy:
        policy = load_for_inference(PolicySource(self.model, self.language))
        if isinstance(policy, Abstains):
            # Or a policy would be rewarded for copying the gaps.
            policy.forbid_placeholder()
        return policy

    def __call__(self, clips: list[bytes]) -> list[list[tuple[str, float]]]:
        """Each clip's words, with their probabilities."""
        release_freed_memory()
        completions = self._policy.greedy(list(map(decoding.from_bytes, clips)))
        return [
            [(word.text, word.probability) for word in words] for words in self._policy.words(completions)
        ]


@dataclass
class HearSounds:
    source: EvidenceSource

    @cached_property
    def _posteriors(self) -> PosteriorModel:
        return PosteriorModel(self.source, best_device())

    def __call__(self, clips: list[bytes]) -> list[np.ndarray]:
        release_freed_memory()
        return self._posteriors(list(map(decoding.from_bytes, clips)))
