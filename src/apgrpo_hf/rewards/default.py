"""The default reward: the gate and the phonetic spans, with the published formula's holes closed."""

import math

import numpy as np

from apgrpo_hf.dataset.columns import trusted_transcript
from apgrpo_hf.kernels.ctc import ctc_log_likelihood, frames_needed
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.metrics.anchors import CONFIDENCE, SIMILARITY, AnchorRule
from apgrpo_hf.rewards.anchored import AnchoredReward
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.rewards.spans import GAMMA, Candidate
from apgrpo_hf.spelling.alphabet import UNKNOWN_LOG_PROB

# A CTC model may hear next to nothing in severe speech, which must not blow the span term up.
_MIN_SOUNDED_FRAMES = 10


class DefaultReward(AnchoredReward):
    __name__ = "default"

    def __init__(
        self,
        context: RewardContext,
        *,
        span_weight: float = 1.0,
        ctc_weight: float = 3.0,
        transcript_weight: float = 6.0,
        confidence: float = CONFIDENCE,
        similarity: float = SIMILARITY,
        gamma: float = GAMMA,
        durations: str = "none",
        smoothing: bool = True,
    ) -> None:
        super().__init__(
            context, AnchorRule(context.language, confidence, similarity), gamma, durations, smoothing
        )
        self._span_weight = span_weight
        self._ctc_weight = ctc_weight
        self._transcript_weight = transcript_weight

    def _parts(self, candidate: Candidate) -> dict[str, float]:
        return {
            "log_gate": math.log(candidate.gate),
            "spans": -self._span_weight * self._span_cost(candidate),
            "ctc": self._ctc_weight * self._likelihood_a_frame(candidate),
            "anchor_transcript": -self._transcript_weight * self._disagreement(candidate),
        }

    def _span_cost(self, candidate: Candidate) -> float:
        """Text without sound, and sound without text, cost a full mismatch a step.

        The divisor belongs to the clip. One that grew with the text would let more text dilute a cost.
        """
        total = sum(
            self._sounds.mismatch * span.size if span.distance is None else span.distance
            for span in candidate.spans
        )
        return total / (2 * max(len(candidate.clip.costs), _MIN_SOUNDED_FRAMES))

    def _likelihood_a_frame(self, candidate: Candidate) -> float:
        alphabet, ppg = self._sounds.alphabet, candidate.clip.ppg
        labels = alphabet.labels(candidate.words)
        # Text too long for the clip gets frames that suit nothing, so that longer stays worse, and finite.
        shortfall = max(0, frames_needed(labels) - len(ppg))
        emissions = np.pad(
            alphabet.emissions(ppg), ((0, shortfall), (0, 0)), constant_values=UNKNOWN_LOG_PROB
        )
        return ctc_log_likelihood(emissions, labels, alphabet.blank) / len(ppg)

    def _disagreement(self, candidate: Candidate) -> float:
        if (transcript := trusted_transcript(candidate.clip.heard)) is None:
            return 0.0
        return count_word_errors([transcript], [candidate.text], self.rule.language, keep_bracketed=True).wer
