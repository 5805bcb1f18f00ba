"""What the published and the default reward share: the gate, the spans and the bookkeeping."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.anchors import AnchorRule
from apgrpo_hf.rewards.context import RewardContext, Training
from apgrpo_hf.rewards.gate import AnchorGate, OtherAnchors
from apgrpo_hf.rewards.spans import Candidate, ClipEvidence, cut_into_spans, measure


class AnchoredReward(ABC):
    __name__: str

    def __init__(
        self, context: RewardContext, rule: AnchorRule, gamma: float, durations: str, smoothing: bool
    ) -> None:
        if not gamma:
            raise InputError("reward_settings: Soft-DTW's gamma must be above 0.")
        self.rule = rule
        self._gate = AnchorGate(rule)
        self.coverage = self._gate.coverage
        self._context = context
        self._sounds = context.sounds(durations, smoothing)
        self._gamma = gamma

    def prepare(self, training: Training) -> None:
        self._gate.prepare(training)

    @abstractmethod
    def _parts(self, candidate: Candidate) -> dict[str, float]:
        """The terms that sum to the reward."""

    def parts(
        self,
        completions: Sequence[str],
        anchors: Sequence[list[HeardWord]],
        ppg: Sequence[np.ndarray],
        duration: Sequence[float],
        evidence_id: Sequence[str],
        speaker: Sequence[str] | None = None,
        other_anchors: OtherAnchors = None,
        **_: Any,
    ) -> list[dict[str, float]]:
        """For each completion, the terms that sum to its reward."""
        self._context.require_own_evidence(evidence_id)
        candidates: list[Candidate] = []
        for index, text in enumerate(completions):
            if index == 0 or ppg[index] is not ppg[index - 1] or anchors[index] is not anchors[index - 1]:
                heard = [anchors[index], *(other_anchors[index] if other_anchors else ())]
                who = speaker[index] if speaker else None
                clip = ClipEvidence(heard, ppg[index], duration[index], who, self.rule, self._sounds)
            candidates.append(cut_into_spans(text, clip, self.rule, self._sounds))
        measure(candidates, self._gamma, self._context.device)
        return [self._parts(candidate) for candidate in candidates]

    def __call__(
        self,
        completions: Sequence[str],
        anchors: Sequence[list[HeardWord]],
        ppg: Sequence[np.ndarray],
        duration: Sequence[float],
        evidence_id: Sequence[str],
        speaker: Sequence[str] | None = None,
        other_anchors: OtherAnchors = None,
        log_metric: Callable[[str, float], None] | None = None,
        **_: Any,
    ) -> list[float]:
        parts = self.parts(completions, anchors, ppg, duration, evidence_id, speaker, other_anchors)
        if log_metric is not None and parts:
            for name in parts[0]:
                log_metric(f"rewards/{self.__name__}/{name}", float(np.mean([each[name] for each in parts])))
        return [sum(each.values()) for each in parts]
