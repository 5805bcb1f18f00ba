"""Agreement with the clip's other samples: a model's errors scatter, and its right words recur."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.rewards.context import RewardContext


class ConsensusReward:
    """It knows nothing of the sound, so alone it would only make the policy surer of itself."""

    __name__ = "consensus"

    def __init__(self, context: RewardContext, *, weight: float = 2.0) -> None:
        self._language, self._weight = context.language, weight

    def __call__(self, completions: Sequence[str], id: Sequence[str], **_: Any) -> list[float]:
        """Minus the mean word errors against every text of the group, over the group's median length."""
        groups = defaultdict(list)
        for index, clip in enumerate(id):
            groups[clip].append(index)
        rewards = [0.0] * len(completions)
        for group in groups.values():
            texts = [completions[index] for index in group]
            for index in group:
                own = [completions[index]] * len(group)
                counts = count_word_errors(texts, own, self._language, charge_gaps=True)
                rewards[index] = -self._weight * float(counts.errors.mean() / max(np.median(counts.words), 1))
        return rewards
