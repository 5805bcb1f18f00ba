"""The default reward: the gate and the phonetic spans, with the published formula's holes closed."""

import logging
import math

import numpy as np

from apgrpo_hf.kernels.ctc import ctc_log_likelihood, frames_needed
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.metrics.anchors import CONFIDENCE, SIMILARITY, AnchorRule
from apgrpo_hf.rewards.anchored import AnchoredReward
from apgrpo_hf.rewards.context import RewardContext, Training
from apgrpo_hf.rewards.spans import GAMMA, Candidate
from apgrpo_hf.spelling.speller import UNKNOWN_LOG_PROB

# A CTC model may hear next to nothing in severe speech, which must not blow the span term up.
_MIN_SOUNDED_FRAMES = 10
# The likelihood is taken over this much time, whatever the length of a model's frames.
_LIKELIHOOD_SECONDS = 0.02
_TRANSCRIPT_WEIGHT = 6.0

logger = logging.getLogger(__name__)


class DefaultReward(AnchoredReward):
    __name__ = "default"

    def __init__(
        self,
        context: RewardContext,
        *,
        gate_weight: float = 1.0,
        span_weight: float = 1.0,
        ctc_weight: float = 3.0,
        transcript_weight: float | None = None,
        confidence: float = CONFIDENCE,
        similarity: float = SIMILARITY,
        gamma: float = GAMMA,
        durations: str = "none",
        smoothing: bool = True,
    ) -> None:
        super().__init__(
            context, AnchorRule(context.language, confidence, similarity), gamma, durations, smoothing
        )
        self._gate_weight, self._span_weight = gate_weight, span_weight
        self._ctc_weight = ctc_weight
        self._is_weight_given = transcript_weight is not None
        self._transcript_weight = _TRANSCRIPT_WEIGHT if transcript_weight is None else transcript_weight
        self._teachers = list(range(len(context.source.anchor_models)))

    def prepare(self, training: Training) -> None:
        """Unless a weight was asked for, agreeing with its own transcript earns a model nothing."""
        super().prepare(training)
        if self._is_weight_given:
            return
        self._teachers = [
            index
            for index, model in enumerate(self._context.source.anchor_models)
            if not training.lineage.includes(model.name, model.revision)
        ]
        if not self._teachers:
            logger.info(
                "The model is its own anchor model, so agreeing with that transcript earns no reward."
            )

    def _parts(self, candidate: Candidate) -> dict[str, float]:
        return {
            "log_gate": self._gate_weight * math.log(candidate.gate),
            "spans": -self._span_weight * self._span_cost(candidate),
            "ctc": self._ctc_weight * self._likelihood(candidate),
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

    def _likelihood(self, candidate: Candidate) -> float:
        speller, clip = self._sounds.speller, candidate.clip
        labels, emissions = speller.labels(candidate.words), clip.emissions
        # Text too long for the clip gets frames that suit nothing, so that longer stays worse, and finite.
        if (shortfall := frames_needed(labels) - len(emissions)) > 0:
            floor = min(UNKNOWN_LOG_PROB, emissions[:, labels].min())
            emissions = np.pad(emissions, ((0, shortfall), (0, 0)), constant_values=floor)
        return ctc_log_likelihood(emissions, labels, speller.blank) * _LIKELIHOOD_SECONDS / clip.seconds

    def _disagreement(self, candidate: Candidate) -> float:
        heard = (candidate.clip.transcripts[index] for index in self._teachers)
        if not (transcripts := [transcript for transcript in heard if transcript is not None]):
            return 0.0
        texts = [candidate.text] * len(transcripts)
        return float(
            count_word_errors(transcripts, texts, self.rule.language, charge_gaps=True).by_clip.mean()
        )
