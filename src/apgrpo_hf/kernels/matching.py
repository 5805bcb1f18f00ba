"""Order-preserving matching of rows to columns."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def best_ordered_matching(gains: np.ndarray) -> np.ndarray:
    """For each row, its column or -1, so that columns rise with rows and the gains sum highest.

    A pair whose gain is not positive is never matched. Ties go to the earlier column.
    """
    rows, columns = gains.shape
    best = np.zeros((rows + 1, columns + 1))
    for row in range(rows - 1, -1, -1):
        for column in range(columns - 1, -1, -1):
            matched = gains[row, column] + best[row + 1, column + 1]
            best[row, column] = max(matched, best[row + 1, column], best[row, column + 1])
    matches = np.full(rows, -1, np.int64)
    row = column = 0
    while row < rows and column < columns:
        if gains[row, column] > 0 and best[row, column] == gains[row, column] + best[row + 1, column + 1]:
            matches[row] = column
            row += 1
            column += 1
        elif best[row, column] == best[row + 1, column]:
            row += 1
        else:
            column += 1
    return matches
