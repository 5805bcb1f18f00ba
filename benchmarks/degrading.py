"""Makes real speech harder to follow. It imitates no real disorder."""

import numpy as np
from scipy.signal import ShortTimeFFT

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.demo.speaker import slur

SLOWING = 1.25
# Set on the validation clips, for a capped WER near 0.5 from whisper-tiny.
BLUR_SECONDS = 0.035


def slowed(samples, factor):
    """At the same pitch: a phase vocoder."""
    transform = ShortTimeFFT.from_window("hann", SAMPLE_RATE, 512, 384)
    spectrum = transform.stft(samples)
    frames = np.arange(0, spectrum.shape[1] - 1, 1 / factor).astype(int)
    turns = np.angle(spectrum[:, frames + 1]) - np.angle(spectrum[:, frames])
    return transform.istft(np.abs(spectrum[:, frames]) * np.exp(1j * np.cumsum(turns, axis=1)))


def degraded(samples, blur_seconds=BLUR_SECONDS):
    return slur(slowed(samples, SLOWING), blur_seconds).astype(np.float32)
