"""Soft-DTW (Cuturi and Blondel, 2017), forward only, for many small matrices at once.

A few matrices of like shape are interleaved, one a lane, and swept together. exp and log are polynomials,
which the compiler can vectorise.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba import njit

_LANES = 8
# A diagonal crosses a cache line in every row, so several are fetched at once.
_AHEAD = 8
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
    cells = int(shapes.prod(axis=1).sum())
    if device.startswith("cuda") and cells >= CELLS_WORTH_A_GPU:
        from apgrpo_hf.kernels import softdtw_cuda

        if softdtw_cuda.is_available():
            return softdtw_cuda.solve(
                *_end_to_end(matrices), shapes, gamma, int(device.partition(":")[2] or 0)
            )
    values = np.empty(len(matrices))

    def solve(pack: np.ndarray) -> None:
        # Joined a pack at a time, the costs are still in the cache when the kernel reads them.
        values[pack] = _solve_pack(
            *_end_to_end([matrices[index] for index in pack]), shapes[pack], f32(gamma)
        )

    packs = _packs(shapes)
    if cells < _CELLS_WORTH_THREADS:
        for pack in packs:
            solve(pack)
    else:
        # Plain threads: numba's own pool would share OpenMP state with torch and is not fork-safe.
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            list(pool.map(solve, packs))
    return values


def _end_to_end(matrices: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All cells in one array, with room to read ahead, and where each matrix starts."""
    cells = np.concatenate([*(matrix.ravel() for matrix in matrices), np.zeros(_AHEAD, np.float32)])
    if not np.isfinite(cells).all():
        raise ValueError("costs must be finite.")
    return cells, np.cumsum([0, *(matrix.size for matrix in matrices[:-1])])


def _packs(shapes: np.ndarray) -> list[np.ndarray]:
    """A pack is as long and as wide as its largest matrices, so it takes one tile of the plane of shapes."""
    band = _LANES * max(1, round((len(shapes) / _LANES) ** 0.5))
    by_height = np.argsort(-shapes[:, 0])
    bands = (by_height[first : first + band] for first in range(0, len(shapes), band))
    order = np.concatenate([each[np.argsort(-shapes[each, 1])] for each in bands])
    return [order[first : first + _LANES] for first in range(0, len(order), _LANES)]


@njit(inline="always", fastmath=_FAST)
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x ≥ 0, as the 8th power of a Taylor series at x / 8. Two such still multiply in float32."""
    y = min(x, f32(40)) * f32(1 / 8)
    series = f32(1 / 120) + y * (f32(1 / 720) + y * f32(1 / 5040))
    series = f32(1) + y * (f32(1) + y * (f32(1 / 2) + y * (f32(1 / 6) + y * (f32(1 / 24) + y * series))))
    series *= series
    series *= series
    return series * series


@njit(inline="always", fastmath=_FAST)
def _log_of_one_plus_reciprocals(a: np.float32, b: np.float32) -> np.float32:
    """log(1 + x) for x = 1 / a + 1 / b in [0, 2], by the series of 2 atanh(x / (2 + x)), in one division."""
    z = (a + b) / (f32(2) * a * b + a + b)
    w = z * z
    series = f32(1 / 9) + w * (f32(1 / 11) + w * (f32(1 / 13) + w * f32(1 / 12)))
    return f32(2) * z * (f32(1) + w * (f32(1 / 3) + w * (f32(1 / 5) + w * (f32(1 / 7) + w * series))))


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _relax(
    costs: np.ndarray,
    corner: np.ndarray,
    up: np.ndarray,
    left: np.ndarray,
    out: np.ndarray,
    gamma: np.float32,
) -> None:
    sharpness = f32(1) / gamma
    for at in range(len(costs)):
        low, high = min(corner[at], up[at]), max(corner[at], up[at])
        least, middle = min(low, left[at]), max(low, left[at])
        nearer, farther = _exp((middle - least) * sharpness), _exp((high - least) * sharpness)
        out[at] = costs[at] + least - gamma * _log_of_one_plus_reciprocals(nearer, farther)


@njit(cache=True, nogil=True)
def _gather(
    cells: np.ndarray, starts: np.ndarray, shapes: np.ndarray, diagonal: int, costs: np.ndarray
) -> None:
    """The costs of the next few diagonals. Places off a matrix get others, which no answer depends on."""
    for lane in range(len(starts)):
        rows, columns = shapes[lane, 0], shapes[lane, 1]
        for row in range(max(0, diagonal - columns + 1), min(rows, diagonal + _AHEAD)):
            # Unsigned, so that numba does not check for negative indices.
            source, target = (
                np.uint64(starts[lane] + row * (columns - 1) + diagonal),
                np.uint64(row * _LANES + lane),
            )
            for ahead in range(_AHEAD):
                costs[ahead, target] = cells[source + np.uint64(ahead)]


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _solve_pack(cells: np.ndarray, starts: np.ndarray, shapes: np.ndarray, gamma: np.float32) -> np.ndarray:
    """Sweeps the anti-diagonals, whose cells do not depend on each other, so that each is one long loop.

    A diagonal is stored by row and then lane, after one row of border.
    """
    height, width = shapes[:, 0].max(), shapes[:, 1].max()
    before = np.full((height + 1) * _LANES, _FAR, np.float32)
    last, here = before.copy(), before.copy()
    before[:_LANES] = 0
    costs = np.zeros((_AHEAD, height * _LANES), np.float32)
    values = np.empty(len(starts), np.float32)
    for diagonal in range(height + width - 1):
        if diagonal % _AHEAD == 0:
            _gather(cells, starts, shapes, diagonal, costs)
        first, end = max(0, diagonal - width + 1) * _LANES, min(height, diagonal + 1) * _LANES
        _relax(
            costs[diagonal % _AHEAD, first:end],
            before[first:],
            last[first:],
            last[first + _LANES :],
            here[first + _LANES :],
            gamma,
        )
        here[:_LANES] = _FAR
        for lane in range(len(starts)):
            if diagonal == shapes[lane, 0] + shapes[lane, 1] - 2:
                values[lane] = here[shapes[lane, 0] * _LANES + lane]
        before, last, here = last, here, before
    return values
