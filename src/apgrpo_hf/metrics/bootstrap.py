"""Confidence intervals for a change in a pooled rate."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 10_000
# With fewer takes, resampling gives an interval that is narrow by accident.
MIN_TAKES = 5


def paired_interval(
    before: np.ndarray, after: np.ndarray, words: np.ndarray, takes: Sequence[str], seed: int = 0
) -> tuple[float, float] | None:
    """The 95% interval of (Σ after − Σ before) / Σ words, resampling whole takes; None if too few."""
    names, take_of_clip = np.unique(np.asarray(takes), return_inverse=True)
    if len(names) < MIN_TAKES:
        return None
    change = np.bincount(take_of_clip, weights=after - before)
    size = np.bincount(take_of_clip, weights=words)
    generator = np.random.default_rng(seed)
    draws = (generator.integers(len(names), size=len(names)) for _ in range(RESAMPLES))
    low, high = np.quantile([change[draw].sum() / max(size[draw].sum(), 1) for draw in draws], [0.025, 0.975])
    return float(low), float(high)
