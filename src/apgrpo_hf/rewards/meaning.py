"""γ · MP + ln(1 − WER), from Nagpal et al. (2025): keep the meaning, and the words too."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.metrics.meaning import DEFAULT_JUDGE, Judge
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.rewards.context import RewardContext

_STRAIGHT_FROM = 0.9


def log_accuracy(wer: float) -> float:
    """ln(1 − WER), continued along its tangent so that it stays finite, and worse stays worse."""
    return math.log(1 - min(wer, _STRAIGHT_FROM)) - max(wer - _STRAIGHT_FROM, 0) / (1 - _STRAIGHT_FROM)


class MeaningReward:
    def __init__(self, context: RewardContext, *, gamma: float = 1.0, judge: str = DEFAULT_JUDGE) -> None:
        self.__name__ = "meaning" if gamma == 1 else f"meaning at gamma {gamma:g}"
        self._context, self._gamma, self._judge_name = context, gamma, judge
        if gamma:
            Checkpoint(judge).require()

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._judge_name, self._context.language, self._context.device)

    def __call__(
        self,
        completions: Sequence[str],
        text: Sequence[str | None],
        log_metric: Callable[[str, float], None] | None = None,
        **_: Any,
    ) -> list[float | None]:
        """None for a clip without a transcript."""
        known = [index for index, reference in enumerate(text) if reference is not None]
        said, written = [str(text[index]) for index in known], [completions[index] for index in known]
        counts = count_word_errors(said, written, self._context.language, charge_gaps=True)
        rewards = list(map(log_accuracy, counts.by_clip))
        if self._gamma and known:
            kept = self._judge(said, written, charge_gaps=True)
            rewards = (rewards + self._gamma * kept).tolist()
            if log_metric:
                log_metric("meaning_preservation", float(kept.mean()))
        return list(map(dict(zip(known, rewards, strict=True)).get, range(len(text))))
