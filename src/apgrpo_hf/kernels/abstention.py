"""Edit distance with a wildcard that stands for any number of reference items, at a price."""

import numpy as np
from numba import njit

WILDCARD = -1
# Sums of alpha that are equal on paper differ in their last bits.
_TIE = 1e-9


@njit(cache=True, nogil=True)
def _better(first: tuple[float, int], second: tuple[float, int]) -> tuple[float, int]:
    if abs(first[0] - second[0]) < _TIE:
        return first if first[1] >= second[1] else second
    return first if first[0] < second[0] else second


@njit(cache=True, nogil=True)
def wildcard_alignment(reference: np.ndarray, hypothesis: np.ndarray, alpha: float) -> tuple[float, int]:
    """The least cost, and the most matches at that cost. A wildcard over k items costs alpha · max(k, 1)."""
    best = [(float(length), 0) for length in range(len(reference) + 1)]
    for item in hypothesis:
        before = best.copy()
        alone = alpha if item == WILDCARD else 1.0
        best[0] = (before[0][0] + alone, 0)
        # The best way for this wildcard to end on the current reference item.
        covering = (np.inf, 0)
        for end in range(1, len(best)):
            cost, matches = before[end - 1]
            if item == WILDCARD:
                cost, matches = _better(covering, (cost, matches))
                paired = covering = (cost + alpha, matches)
            else:
                paired = (cost, matches + 1) if item == reference[end - 1] else (cost + 1, matches)
            inserted = (before[end][0] + alone, before[end][1])
            deleted = (best[end - 1][0] + 1, best[end - 1][1])
            best[end] = _better(paired, _better(inserted, deleted))
    return best[-1]
