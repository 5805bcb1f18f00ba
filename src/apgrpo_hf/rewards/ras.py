"""RAS against the transcript, which teaches a model when to abstain."""

from collections.abc import Sequence
from typing import Any

from apgrpo_hf.metrics.ras import ALPHA, count_ras
from apgrpo_hf.rewards.context import RewardContext


class RasReward:
    __name__ = "ras"

    def __init__(self, context: RewardContext, *, alpha: float = ALPHA) -> None:
        self._language, self._alpha = context.language, alpha

    def __call__(
        self, completions: Sequence[str], text: Sequence[str | None], **_: Any
    ) -> list[float | None]:
        """None for a clip without a transcript."""
        references = [each or "" for each in text]
        scores = count_ras(references, completions, self._language, self._alpha, keep_bracketed=True).by_clip
        return [None if each is None else float(score) for each, score in zip(text, scores, strict=True)]
