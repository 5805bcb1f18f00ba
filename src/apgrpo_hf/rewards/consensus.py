"""Agreement with the clip's other samples: a model's errors scatter, and its right words recur."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics import normalise
from apgrpo_hf.rewards.context import RewardContext


class ConsensusReward:
    """It knows nothing of the sound, so alone it would only make the policy surer of itself."""

    __name__ = "consensus"

    def __init__(self, context: RewardContext, *, weight: float = 2.0) -> None:
        self._language, self._weight = context.language, weight

    def __call__(self, completions: Sequence[str], id: Sequence[str], **_: Any) -> list[float]:
        """Minus the mean word errors against every text of the group, over the group's median length."""
        texts = [normalise(text, self._language, keep_bracketed=True).split() for text in completions]
        groups = defaultdict(list)
        for clip, words in zip(id, texts, strict=True):
            groups[clip].append(words)
        return [
            -self._weight
            * fmean(Levenshtein.distance(words, other) for other in groups[clip])
            / max(median(map(len, groups[clip])), 1)
            for clip, words in zip(id, texts, strict=True)
        ]
