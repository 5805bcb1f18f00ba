"""Soft-DTW on a GPU: one block of threads a matrix, sweeping its anti-diagonals.

A thread takes every so-manyth cell of a diagonal, so a matrix may be longer than a block has threads.
"""

import math
import warnings

import numpy as np
from numba import cuda, float32

THREADS = 128
_FAR = 1e30


def is_available() -> bool:
    return cuda.is_available()


def solve(cells: np.ndarray, starts: np.ndarray, shapes: np.ndarray, gamma: float, index: int) -> np.ndarray:
    """`cells` holds the matrices end to end, each from its entry of `starts`."""
    with cuda.gpus[index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Grid size")
        diagonals = cuda.device_array((len(shapes), 3, int(shapes[:, 0].max())), np.float32)
        values = cuda.device_array(len(shapes), np.float32)
        inputs = map(cuda.to_device, (cells, starts, shapes))
        _sweep[len(shapes), THREADS](*inputs, np.float32(gamma), diagonals, values)
        return values.copy_to_host().astype(np.float64)


@cuda.jit
def _sweep(
    cells: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
    gamma: float,
    diagonals: np.ndarray,
    values: np.ndarray,
) -> None:
    matrix = cuda.blockIdx.x
    height, width = shapes[matrix, 0], shapes[matrix, 1]
    far = float32(_FAR)
    for diagonal in range(height + width - 1):
        # The last three diagonals take turns in three buffers, each indexed by row.
        here, last, before = diagonal % 3, (diagonal + 2) % 3, (diagonal + 1) % 3
        first_row, end_row = max(0, diagonal - width + 1), min(height, diagonal + 1)
        for row in range(first_row + cuda.threadIdx.x, end_row, cuda.blockDim.x):
            column = diagonal - row
            up = diagonals[matrix, last, row - 1] if row > 0 else far
            left = diagonals[matrix, last, row] if column > 0 else far
            corner = diagonals[matrix, before, row - 1] if row > 0 and column > 0 else far
            if diagonal == 0:
                corner = float32(0)
            least = min(up, left, corner)
            total = (
                math.exp((least - up) / gamma)
                + math.exp((least - left) / gamma)
                + math.exp((least - corner) / gamma)
            )
            diagonals[matrix, here, row] = (
                cells[starts[matrix] + row * width + column] + least - gamma * math.log(total)
            )
        cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        values[matrix] = diagonals[matrix, (height + width - 2) % 3, height - 1]
