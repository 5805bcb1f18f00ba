"""Confidence intervals for a pooled rate, or for a change in one."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaincinv, stdtrit

# With fewer, errors are too lumpy for any interval to be trusted. A speaker's rate is a mean of many.
MIN_TAKES, MIN_SPEAKERS = 5, 2
_MOST_LOG_MARGIN = 1.5
Interval = tuple[float, float]


def paired_interval(
    before: np.ndarray, after: np.ndarray, words: np.ndarray, groups: Sequence[str], least: int = MIN_TAKES
) -> Interval | None:
    """The 95% interval of (Σ after − Σ before) / Σ words; None with fewer than `least` groups.

    A group is what varies by chance: a take, or a held-out speaker. It is Student's interval on the
    jackknife's error. A bootstrap's is too narrow at the sizes that one person's recordings give.
    """
    names, group_of = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < least:
        return None
    change, size = np.bincount(group_of, weights=after - before), np.bincount(group_of, weights=words)
    left_out = (change.sum() - change) / np.maximum(size.sum() - size, 1)
    margin = stdtrit(len(names) - 1, 0.975) * np.sqrt((len(names) - 1) * left_out.var())
    rate = change.sum() / max(size.sum(), 1)
    return float(rate - margin), float(rate + margin)


def rate_interval(
    errors: np.ndarray, words: np.ndarray, groups: Sequence[str], least: int = MIN_TAKES
) -> Interval | None:
    """The 95% interval of Σ errors / Σ words.

    Errors come in lumps, and a few clips may have missed them. So the interval is taken on a log scale,
    which reaches further up, and is never narrower than if each word erred on its own.
    """
    if (plain := paired_interval(np.zeros(len(errors)), errors, words, groups, least)) is None:
        return None
    count, size = errors.sum(), max(words.sum(), 1)
    rate, margin = count / size, (plain[1] - plain[0]) / 2
    exact = gammaincinv([max(count, 1e-9), count + 1], [0.025, 0.975]) / size
    stretch = np.exp(min(margin / rate, _MOST_LOG_MARGIN)) if count else 1.0
    return float(max(min(rate - margin, exact[0]), 0)), float(max(rate * stretch, rate + margin, exact[1]))
