"""Short-time spectra."""

import numpy as np


def power_spectra(samples: np.ndarray, window: int, hop: int) -> np.ndarray:
    """(frames, frequencies), with at least one frame."""
    padded = np.pad(samples, (0, max(0, window - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    return np.abs(np.fft.rfft(frames * np.hanning(window).astype(np.float32))) ** 2
