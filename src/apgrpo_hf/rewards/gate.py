"""The anchor gate g, as a reward and as the quantity that μ holds up."""

from collections.abc import Sequence
from typing import Any

from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.metrics.anchors import CONFIDENCE, SIMILARITY, AnchorRule, gate
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.spelling.words import spoken_words


class AnchorGate:
    __name__ = "anchor_gate"

    def __init__(self, rule: AnchorRule) -> None:
        self.rule = rule

    @classmethod
    def from_context(
        cls, context: RewardContext, *, confidence: float = CONFIDENCE, similarity: float = SIMILARITY
    ) -> "AnchorGate":
        return cls(AnchorRule(context.source.language, confidence, similarity))

    def __call__(
        self, completions: Sequence[str], anchors: Sequence[list[HeardWord]], **_: Any
    ) -> list[float]:
        return [1.0 if value is None else value for value in self.coverage(completions, anchors)]

    def coverage(
        self, completions: Sequence[str], anchors: Sequence[list[HeardWord]], **_: Any
    ) -> list[float | None]:
        """g, or None where the clip has no anchors and so says nothing about keeping them."""
        values: list[float | None] = []
        for completion, heard in zip(completions, anchors, strict=True):
            chosen = self.rule.select(heard)
            matches = self.rule.match(chosen, spoken_words(completion, self.rule.language))
            values.append(gate(chosen, matches) if chosen else None)
        return values
