"""Soft-DTW (Cuturi and Blondel, 2017), forward only, for many small matrices at once.

Each cell depends on its neighbours, so one matrix cannot be vectorised. Instead each SIMD lane takes a
matrix of its own, with exp and log as polynomials that the compiler can vectorise.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba import njit

_LANES = 32
# Below this, starting threads costs more than they save.
_CELLS_WORTH_THREADS = 500_000
# About 10 ms of work for one core, against an estimated millisecond or two to launch and copy.
CELLS_WORTH_A_GPU = 4_000_000
_FAR = np.float32(1e30)
_FAST = {"contract", "nnan", "ninf", "nsz", "arcp"}
f32 = np.float32


def soft_dtw(costs: Sequence[np.ndarray], gamma: float, device: str = "cpu") -> np.ndarray:
    """The Soft-DTW value of each 2-D cost matrix, in float32 precision. Shapes may differ.

    With a `device` such as "cuda:0", a large batch goes there, if numba can reach it.
    """
    if not 0 < gamma < np.inf:
        raise ValueError(f"gamma must be positive, not {gamma}.")
    matrices = [np.asarray(cost, dtype=np.float32) for cost in costs]
    for index, matrix in enumerate(matrices):
        if matrix.ndim != 2 or matrix.size == 0:
            raise ValueError(f"costs[{index}] must be 2-D and not empty, but has the shape {matrix.shape}.")
    if not matrices:
        return np.zeros(0)
    shapes = np.array([matrix.shape for matrix in matrices], dtype=np.int64)
    sizes = shapes.prod(axis=1)
    cells = np.concatenate([matrix.ravel() for matrix in matrices])
    if not np.isfinite(cells).all():
        raise ValueError("costs must be finite.")
    starts = np.cumsum(sizes) - sizes
    if device.startswith("cuda") and len(cells) >= CELLS_WORTH_A_GPU:
        from apgrpo_hf.kernels import softdtw_cuda

        if softdtw_cuda.is_available():
            return softdtw_cuda.solve(cells, starts, shapes, gamma, int(device.partition(":")[2] or 0))
    values = np.empty(len(matrices))

    def solve(pack: np.ndarray) -> None:
        values[pack] = _solve_pack(cells, starts[pack], shapes[pack], f32(gamma))

    # A pack runs as long as its largest matrix, so like sizes go together.
    order = np.lexsort((shapes[:, 1], shapes[:, 0] // 32))
    packs = [order[first : first + _LANES] for first in range(0, len(order), _LANES)]
    if len(cells) < _CELLS_WORTH_THREADS:
        for pack in packs:
            solve(pack)
    else:
        # Plain threads: numba's own pool would share OpenMP state with torch and is not fork-safe.
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            list(pool.map(solve, packs))
    return values


@njit(inline="always", fastmath=_FAST)
def _exp_of_negative(x: np.float32) -> np.float32:
    """exp(−x) for x ≥ 0, as the 8th power of the reciprocal of a Taylor series at x / 8."""
    y = min(x, f32(40)) * f32(1 / 8)
    series = f32(1 / 120) + y * (f32(1 / 720) + y * f32(1 / 5040))
    series = f32(1) + y * (f32(1) + y * (f32(1 / 2) + y * (f32(1 / 6) + y * (f32(1 / 24) + y * series))))
    series *= series
    series *= series
    return f32(1) / (series * series)


@njit(inline="always", fastmath=_FAST)
def _log_of_one_plus(x: np.float32) -> np.float32:
    """log(1 + x) for x in [0, 2], by the series of 2 atanh(x / (2 + x))."""
    z = x / (f32(2) + x)
    w = z * z
    series = f32(1 / 9) + w * (f32(1 / 11) + w * (f32(1 / 13) + w * f32(1 / 12)))
    return f32(2) * z * (f32(1) + w * (f32(1 / 3) + w * (f32(1 / 5) + w * (f32(1 / 7) + w * series))))


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _solve_pack(cells: np.ndarray, starts: np.ndarray, shapes: np.ndarray, gamma: np.float32) -> np.ndarray:
    height, width = shapes[:, 0].max(), shapes[:, 1].max()
    sharpness = f32(1) / gamma
    row_costs = np.zeros((width, _LANES), np.float32)
    above = np.full((width + 1, _LANES), _FAR, np.float32)
    here = np.full((width + 1, _LANES), _FAR, np.float32)
    above[0] = 0
    values = np.empty(len(starts), np.float32)
    for row in range(height):
        # A lane past the edge of its matrix computes on stale costs, which no answer depends on.
        for lane in range(len(starts)):
            if row < shapes[lane, 0]:
                first = starts[lane] + row * shapes[lane, 1]
                for column in range(shapes[lane, 1]):
                    row_costs[column, lane] = cells[first + column]
        here[0] = _FAR
        for column in range(width):
            diagonal, up, left = above[column], above[column + 1], here[column]
            cost, result = row_costs[column], here[column + 1]
            for lane in range(len(result)):
                low, high = min(diagonal[lane], up[lane]), max(diagonal[lane], up[lane])
                least, middle = min(low, left[lane]), max(low, left[lane])
                others = _exp_of_negative((middle - least) * sharpness)
                others += _exp_of_negative((high - least) * sharpness)
                result[lane] = cost[lane] + least - gamma * _log_of_one_plus(others)
        for lane in range(len(starts)):
            if row == shapes[lane, 0] - 1:
                values[lane] = here[shapes[lane, 1], lane]
        above, here = here, above
    return values
