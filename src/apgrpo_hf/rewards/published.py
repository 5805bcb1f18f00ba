"""AP-GRPO's reward as we read the paper: R = log g + R_inter."""

import math
from statistics import fmean

from apgrpo_hf.metrics.anchors import CONFIDENCE, SIMILARITY, AnchorRule
from apgrpo_hf.rewards.anchored import AnchoredReward
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.rewards.spans import GAMMA, Candidate


class PublishedReward(AnchoredReward):
    """Spans with only text or only sound are passed over, so writing the anchors alone scores best."""

    __name__ = "published"

    def __init__(
        self,
        context: RewardContext,
        *,
        gate_weight: float = 1.0,
        span_weight: float = 1.0,
        confidence: float = CONFIDENCE,
        similarity: float = SIMILARITY,
        gamma: float = GAMMA,
        durations: str = "fitted",
        smoothing: bool = True,
    ) -> None:
        super().__init__(
            context,
            AnchorRule(context.language, confidence, similarity, published=True),
            gamma,
            durations,
            smoothing,
        )
        self._gate_weight, self._span_weight = gate_weight, span_weight

    def _parts(self, candidate: Candidate) -> dict[str, float]:
        scores = [-span.distance / span.size for span in candidate.spans if span.distance is not None]
        return {
            "log_gate": self._gate_weight * math.log(candidate.gate),
            "spans": self._span_weight * fmean(scores or [0.0]),
        }
