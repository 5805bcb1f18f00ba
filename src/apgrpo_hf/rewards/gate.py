"""The anchor gate g, as a reward and as the quantity that μ holds up."""

import logging
from collections.abc import Sequence
from typing import Any

from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.dataset.reading import anchor_columns
from apgrpo_hf.metrics.anchors import CONFIDENCE, SIMILARITY, AnchorRule, agreed_words, gate
from apgrpo_hf.rewards.context import RewardContext, Training
from apgrpo_hf.spelling.words import spoken_words

OtherAnchors = Sequence[list[list[HeardWord]]] | None
MIN_ANCHORS = 10
_FEW_ANCHORED_CLIPS = 0.25

logger = logging.getLogger(__name__)


class AnchorGate:
    __name__ = "anchor_gate"

    def __init__(self, rule: AnchorRule) -> None:
        self.rule = rule

    @classmethod
    def from_context(
        cls, context: RewardContext, *, confidence: float = CONFIDENCE, similarity: float = SIMILARITY
    ) -> AnchorGate:
        return cls(AnchorRule(context.source.language, confidence, similarity))

    def prepare(self, training: Training) -> None:
        """Too few anchors are no reason to refuse: severe speech has few, and other terms still apply."""
        counts = [
            len(self.rule.select(agreed_words(row["anchors"], row.get("other_anchors"), self.rule.language)))
            for row in anchor_columns(training.clips)
        ]
        anchored = sum(count > 0 for count in counts)
        found = f"{sum(counts)} anchors, in {anchored} of {len(counts)} training clips"
        if sum(counts) < MIN_ANCHORS or anchored < _FEW_ANCHORED_CLIPS * len(counts):
            logger.warning(
                "The dataset has too few anchors to learn much from: %s. The evidence models are unsure of "
                "this speech, so try a larger anchor model, or transcribe some clips.",
                found,
            )
        else:
            logger.info("Found %s.", found)

    def __call__(
        self,
        completions: Sequence[str],
        anchors: Sequence[list[HeardWord]],
        other_anchors: OtherAnchors = None,
        **_: Any,
    ) -> list[float]:
        return [
            1.0 if value is None else value for value in self.coverage(completions, anchors, other_anchors)
        ]

    def coverage(
        self,
        completions: Sequence[str],
        anchors: Sequence[list[HeardWord]],
        other_anchors: OtherAnchors = None,
        **_: Any,
    ) -> list[float | None]:
        """g, or None where the clip has no anchors and so says nothing about keeping them."""
        values: list[float | None] = []
        for index, completion in enumerate(completions):
            others = other_anchors[index] if other_anchors else None
            chosen = self.rule.select(agreed_words(anchors[index], others, self.rule.language))
            matches = self.rule.match(chosen, spoken_words(completion, self.rule.language))
            values.append(gate(chosen, matches) if chosen else None)
        return values
