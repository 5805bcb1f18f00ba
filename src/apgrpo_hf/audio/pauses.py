"""Cuts a recording of any length into pieces that fit a model's window, in flat memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from apgrpo_hf.audio import MAX_CLIP_SECONDS, SAMPLE_RATE

# Well short of the window: a model adapted on short clips tends to stop early on a full one.
_EARLIEST_CUT, _LATEST_CUT = 8 * SAMPLE_RATE, 20 * SAMPLE_RATE
_HOP = SAMPLE_RATE // 50
_HOPS_A_PAUSE = 15


def cut_at_pauses(blocks: Iterable[np.ndarray]) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each piece with its start in seconds. Together they are the whole recording."""
    pending, start = np.zeros(0, np.float32), 0
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > (_LATEST_CUT + _EARLIEST_CUT // 2 if start else MAX_CLIP_SECONDS * SAMPLE_RATE):
            cut = _EARLIEST_CUT + _quietest(pending[_EARLIEST_CUT:_LATEST_CUT])
            yield start / SAMPLE_RATE, pending[:cut]
            pending, start = pending[cut:], start + cut
    yield start / SAMPLE_RATE, pending


def _quietest(samples: np.ndarray) -> int:
    loudness = np.convolve(samples.reshape(-1, _HOP).var(axis=1), np.ones(_HOPS_A_PAUSE), mode="valid")
    return int(loudness.argmin()) * _HOP + _HOPS_A_PAUSE * _HOP // 2
