"""Finds files that hold one act of speaking twice: denoised, re-encoded, or at another level."""

from collections.abc import Iterator, Sequence

import numpy as np

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.spectra import power_spectra

_WINDOW, _HOP, _FRAMES = 1024, 256, 384
SKETCHED_SAMPLES = _FRAMES * _HOP + _WINDOW
_BAND_EDGES = np.unique(np.geomspace(200, 3400, 25) * _WINDOW // SAMPLE_RATE).astype(int)
# A codec pads a file, and a filter delays it, by up to this much.
_SECONDS_APART, _LAGS = 0.15, range(-4, 5)
# Two takes of one short word can be much alike, and two of a sentence cannot.
_ALIKE_AS_WORDS, _ALIKE, _FRAMES_OF_A_WORD = 0.75, 0.5, 50
_AT_ONCE = 256


def sketch(samples: np.ndarray) -> np.ndarray:
    """How each band of the opening seconds moves against its neighbour, which no two utterances share.

    Its length is 1. Quiet parts count for little, since they are what denoising changes.
    """
    power = np.add.reduceat(power_spectra(samples[:SKETCHED_SAMPLES], _WINDOW, _HOP), _BAND_EDGES, axis=1)
    levels = np.log(power[:, :-1] + 1e-3 * power[:, :-1].max() + 1e-20)
    moves = np.diff(levels[2:] - levels[:-2], axis=1)[:_FRAMES]
    padded = np.pad(moves, ((0, _FRAMES - len(moves)), (0, 0)))
    return (padded / max(float(np.linalg.norm(padded)), 1e-9)).astype(np.float16)


def find_twins(sketches: Sequence[np.ndarray], seconds: Sequence[float]) -> Iterator[tuple[int, int]]:
    """Pairs of indices. Only files of nearly one length are compared, so a trimmed copy is not found."""
    order = np.argsort(seconds, kind="stable")
    lengths = np.asarray(seconds)[order]
    for first in range(0, len(order), _AT_ONCE):
        own = slice(first, first + _AT_ONCE)
        rows = np.stack([sketches[index] for index in order[own]]).astype(np.float32)
        sounded_frames = 1 / np.maximum(((rows**2).sum(axis=2) ** 2).sum(axis=1), 1e-9)
        least = np.where(sounded_frames > _FRAMES_OF_A_WORD, _ALIKE, _ALIKE_AS_WORDS)
        last = np.searchsorted(lengths, lengths[own][-1] + _SECONDS_APART, side="right")
        for start in range(first, last, _AT_ONCE):
            others = slice(start, min(start + _AT_ONCE, last))
            columns = np.stack([sketches[index].ravel() for index in order[others]]).astype(np.float32)
            shifted = (np.roll(rows, lag, axis=1).reshape(len(rows), -1) for lag in _LAGS)
            is_alike = np.max([each @ columns.T for each in shifted], axis=0) > least[:, None]
            is_near = np.abs(lengths[own, None] - lengths[others]) <= _SECONDS_APART
            for row, column in np.argwhere(is_alike & is_near):
                if first + row < start + column:
                    yield int(order[first + row]), int(order[start + column])
