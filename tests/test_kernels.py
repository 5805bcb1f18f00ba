import os
import subprocess
import sys
from itertools import combinations, groupby, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tslearn.metrics import SoftDTW

from apgrpo_hf.kernels import best_ordered_matching, ctc_align, ctc_log_likelihood, soft_dtw, softdtw_cuda

seeds = st.integers(0, 2**32 - 1)


def tslearn_values(costs, gamma):
    return [SoftDTW(np.array(cost, dtype=float), gamma).compute() for cost in costs]


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=40),
    st.sampled_from([0.001, 0.1, 1.0, 10.0]),
    st.sampled_from([(0, 1), (0, 20), (-3, 3)]),
    seeds,
)
def test_soft_dtw_equals_tslearn(shapes, gamma, cost_range, seed):
    generator = np.random.default_rng(seed)
    costs = [generator.uniform(*cost_range, shape) for shape in shapes]
    assert soft_dtw(costs, gamma) == pytest.approx(tslearn_values(costs, gamma), rel=1e-5, abs=1e-4)


def test_soft_dtw_on_work_large_enough_for_threads():
    generator = np.random.default_rng(0)
    costs = [generator.random((1500, 300)), *(generator.random((90, 60)).T for _ in range(70))]
    assert soft_dtw(costs, 0.1) == pytest.approx(tslearn_values(costs, 0.1), rel=1e-5)


@pytest.mark.parametrize(
    ("cost", "gamma"),
    [(np.ones((0, 3)), 1), (np.ones(3), 1), (np.full((2, 2), np.nan), 1), (np.ones((2, 2)), 0)],
)
def test_soft_dtw_refuses_what_has_no_value(cost, gamma):
    with pytest.raises(ValueError, match="must be"):
        soft_dtw([cost], gamma)


def random_log_probs(seed, frames, units):
    return torch.randn(frames, units, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)


@given(st.integers(1, 20), st.lists(st.integers(1, 3), max_size=10), seeds)
def test_ctc_likelihood_equals_torch(frames, labels, seed):
    log_probs, target = random_log_probs(seed, frames, 4), np.array(labels, dtype=np.int64)
    loss = torch.nn.functional.ctc_loss(
        log_probs, torch.tensor(target), (frames,), (len(labels),), reduction="sum"
    )
    assert ctc_log_likelihood(log_probs.numpy(), target, 0) == pytest.approx(-loss.item(), rel=1e-4)


@given(st.integers(1, 6), st.lists(st.integers(1, 2), min_size=1, max_size=4), seeds)
def test_ctc_alignment_is_the_best_of_all_paths(frames, labels, seed):
    log_probs, target = random_log_probs(seed, frames, 3).numpy(), np.array(labels)
    paths = [
        p for p in product(range(3), repeat=frames) if [unit for unit, _ in groupby(p) if unit] == labels
    ]
    found = ctc_align(log_probs, target, 0)
    if not paths:
        assert found is None
    else:
        best = max(paths, key=lambda path: log_probs[range(frames), path].sum())
        assert tuple(np.where(found >= 0, target[found], 0)) == best


@given(st.integers(1, 5), st.integers(1, 5), seeds)
def test_ordered_matching_is_the_best_of_all(rows, columns, seed):
    gains = np.random.default_rng(seed).choice([0, 0, 0.5, 1], (rows, columns))
    best = max(
        gains[list(some_rows), list(some_columns)].sum()
        for size in range(1, min(rows, columns) + 1)
        for some_rows, some_columns in product(
            combinations(range(rows), size), combinations(range(columns), size)
        )
    )
    matches = best_ordered_matching(gains)
    chosen = gains[matches >= 0, matches[matches >= 0]]
    assert chosen.sum() == best and (chosen > 0).all()
    assert (np.diff(matches[matches >= 0]) > 0).all()


UNDER_THE_SIMULATOR = """
import numpy as np
from apgrpo_hf.kernels import soft_dtw, softdtw, softdtw_cuda

generator, calls = np.random.default_rng(0), []
solve = softdtw_cuda.solve
softdtw_cuda.solve = lambda *arguments: calls.append(1) or solve(*arguments)
softdtw_cuda.THREADS = 3
costs = [generator.uniform(0, 4, shape) for shape in [(1, 1), (1, 9), (9, 1), (23, 17), (1030, 4), (5, 1030)]]
expected = soft_dtw(costs, 0.1, "cuda:0")
assert not calls, "A small batch stays on the CPU."
softdtw.CELLS_WORTH_A_GPU = 1000
np.testing.assert_allclose(soft_dtw(costs, 0.1, "cuda:0"), expected, rtol=1e-5)
assert calls
"""


def test_the_cuda_kernel_equals_the_cpu_kernel_past_1024_frames():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", UNDER_THE_SIMULATOR], env=environment, check=True)


@pytest.mark.skipif(not softdtw_cuda.is_available(), reason="needs a CUDA GPU")
def test_the_cuda_kernel_on_a_gpu():
    costs = list(np.random.default_rng(0).uniform(0, 4, (4, 1500, 1200)))
    np.testing.assert_allclose(soft_dtw(costs, 0.1, "cuda:0"), soft_dtw(costs, 0.1), rtol=1e-4)
