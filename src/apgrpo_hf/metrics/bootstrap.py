"""Confidence intervals for a pooled rate, or for a change in one."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 10_000
_AT_ONCE = 200
# With fewer takes, resampling gives an interval that is narrow by accident.
MIN_TAKES = 5


def paired_interval(
    before: np.ndarray | int, after: np.ndarray, words: np.ndarray, takes: Sequence[str], seed: int = 0
) -> tuple[float, float] | None:
    """The 95% interval of (Σ after − Σ before) / Σ words, resampling whole takes; None if too few."""
    names, take_of_clip = np.unique(np.asarray(takes), return_inverse=True)
    if len(names) < MIN_TAKES:
        return None
    change = np.bincount(take_of_clip, weights=after - before)
    size = np.bincount(take_of_clip, weights=words)
    generator = np.random.default_rng(seed)
    draws = (
        generator.integers(len(names), size=(_AT_ONCE, len(names))) for _ in range(RESAMPLES // _AT_ONCE)
    )
    rates = [change[draw].sum(axis=1) / np.maximum(size[draw].sum(axis=1), 1) for draw in draws]
    low, high = np.quantile(rates, [0.025, 0.975])
    return float(low), float(high)
