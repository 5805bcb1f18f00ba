"""Seeded changes to a waveform that leave its words as they were."""

import hashlib
import re

import numpy as np
import soxr

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError

_SPEEDS = (0.85, 1.15)
_NOISY_SHARE, _SNRS = 0.5, (10.0, 30.0)
_MASKS_A_SECOND, _LONGEST_MASK_SECONDS = 1.0, 0.1
_WIDEST_BAND = 0.12


def seed_of(*names: object) -> int:
    """The same on every machine and in every process, unlike `hash`."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, names)).encode()).digest()[:7])


def parse_snr(text: str) -> float | None:
    """Decibels, or None for `clean`."""
    if text.lower() == "clean":
        return None
    if not re.fullmatch(r"-?\d{1,2}(\.\d+)?", text):
        raise InputError(f"An SNR is `clean`, or decibels between -100 and 100, not {text!r}.")
    return float(text)


def add_white_noise(samples: np.ndarray, snr: float | None, seed: int) -> np.ndarray:
    """`snr` is in decibels, of the whole clip's power over the noise's. None adds nothing."""
    if snr is None:
        return samples
    noise = np.random.default_rng(seed).standard_normal(len(samples), np.float32)
    return samples + noise * np.float32(np.sqrt(np.mean(samples**2) / np.mean(noise**2)) / 10 ** (snr / 20))


def augment(samples: np.ndarray, seed: int, longest: float) -> np.ndarray:
    """Another speed, maybe noise, two frequency bands gone, and short gaps. At most `longest` samples."""
    generator = np.random.default_rng(seed)
    speed = generator.uniform(*_SPEEDS)
    if len(samples) / speed < longest - 1:
        samples = soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)
    if generator.random() < _NOISY_SHARE:
        samples = add_white_noise(samples, generator.uniform(*_SNRS), seed + 1)
    samples = _without_bands(samples, generator)
    for _ in range(generator.poisson(_MASKS_A_SECOND * len(samples) / SAMPLE_RATE)):
        start = generator.integers(len(samples))
        samples[start : start + generator.integers(int(_LONGEST_MASK_SECONDS * SAMPLE_RATE))] = 0
    return samples


def _without_bands(samples: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    # A power of two keeps the transform quick whatever the clip's length.
    size = 1 << len(samples).bit_length()
    spectrum = np.fft.rfft(samples, size)
    mels = np.log1p(np.linspace(0, SAMPLE_RATE / 2, len(spectrum)) / 700)
    for low, width in generator.random((2, 2)) * mels[-1] * (1, _WIDEST_BAND):
        spectrum[(mels >= low) & (mels < low + width)] = 0
    return np.fft.irfft(spectrum, size)[: len(samples)].astype(np.float32)
