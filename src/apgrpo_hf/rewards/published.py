"""AP-GRPO's reward as we read the paper: R = log g + R_inter."""

import math
from statistics import fmean

from apgrpo_hf.rewards.anchored import AnchoredReward
from apgrpo_hf.rewards.anchors import CONFIDENCE, SIMILARITY, AnchorRule
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.rewards.spans import GAMMA, Candidate


class PublishedReward(AnchoredReward):
    """Spans with only text or only sound are passed over, so writing the anchors alone scores best."""

    __name__ = "published"

    def __init__(
        self,
        context: RewardContext,
        *,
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

    def _parts(self, candidate: Candidate) -> dict[str, float]:
        scores = [-span.distance / span.size for span in candidate.spans if span.distance is not None]
        return {"log_gate": math.log(candidate.gate), "spans": fmean(scores) if scores else 0.0}
