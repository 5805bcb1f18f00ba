"""Minus the word error rate, against the transcript."""

from collections.abc import Sequence
from typing import Any

from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.rewards.context import RewardContext


class WerReward:
    __name__ = "wer"

    def __init__(self, context: RewardContext) -> None:
        self._language = context.language

    def __call__(
        self, completions: Sequence[str], text: Sequence[str | None], **_: Any
    ) -> list[float | None]:
        """None for a clip without a transcript, which leaves it to the other rewards."""
        return [
            None
            if reference is None
            else -count_word_errors([reference], [completion], self._language, charge_gaps=True).wer
            for reference, completion in zip(text, completions, strict=True)
        ]
