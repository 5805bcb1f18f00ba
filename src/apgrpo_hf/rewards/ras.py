"""RAS against the transcript, which teaches a model when to abstain."""

from collections.abc import Sequence
from typing import Any

from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.ras import ALPHA, count_ras
from apgrpo_hf.rewards.context import RewardContext, Training


class RasReward:
    __name__ = "ras"

    def __init__(self, context: RewardContext, *, alpha: float | None = None) -> None:
        self._language, self._is_alpha_given = context.language, alpha is not None
        self._alpha = ALPHA if alpha is None else alpha

    def prepare(self, training: Training) -> None:
        if not training.has_placeholder:
            raise InputError(
                f"{training.model} has no placeholder, so RAS cannot teach it to abstain. "
                "Start from a run of `method: placeholders`."
            )
        if not self._is_alpha_given:
            self._alpha = training.ras_alpha

    def __call__(
        self, completions: Sequence[str], text: Sequence[str | None], **_: Any
    ) -> list[float | None]:
        """None for a clip without a transcript."""
        references = [each or "" for each in text]
        scores = count_ras(references, completions, self._language, self._alpha).by_clip
        return [None if each is None else float(score) for each, score in zip(text, scores, strict=True)]
