"""Tells whether a clip holds speech. Given none, a recogniser invents some."""

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.silero import voice_probabilities
from apgrpo_hf.audio.spectra import power_spectra

_SURE = 0.6
# The detector was trained on ordinary levels, so a fainter clip is raised to this peak.
_FAINTEST_PEAK = 0.03
_WINDOW, _HOP, _SMOOTHED_FRAMES, _NEIGHBOURS = 512, 256, 6, 17
_ONE_WORD_SECONDS = 0.75
_PITCHES = slice(3, 128)
_ABOVE_NEIGHBOURS, _ABOVE_OWN_FLOOR = 10 ** (15 / 10), 10 ** (9 / 10)


def holds_speech(samples: np.ndarray) -> bool:
    """By Silero's detector. A voice that it does not know is kept too: a lost word is the worse error."""
    centred = (samples - samples.mean()).astype(np.float32)
    if not (peak := float(np.abs(centred).max())):
        return False
    centred *= float(np.clip(peak, _FAINTEST_PEAK, 1)) / peak
    return bool(voice_probabilities(centred).max() >= _SURE) or _has_passing_pitch(centred)


def _has_passing_pitch(samples: np.ndarray) -> bool:
    """A tone that comes or goes. Hum never does, and hiss, knocks and clicks have no tone."""
    power = power_spectra(samples, _WINDOW, _HOP)[:, : _PITCHES.stop + _NEIGHBOURS // 2]
    smoothed = uniform_filter1d(power, _SMOOTHED_FRAMES, axis=0)
    is_tone = smoothed > _ABOVE_NEIGHBOURS * _median_of_neighbours(smoothed)
    is_passing = np.minimum(power, smoothed) > _ABOVE_OWN_FLOOR * np.quantile(power, 0.1, axis=0)
    # A word that was cut out closely may be one steady vowel, with nothing before or after it.
    is_passing |= len(samples) < _ONE_WORD_SECONDS * SAMPLE_RATE
    return bool((is_tone & is_passing)[:, _PITCHES].any(axis=1).sum() >= _SMOOTHED_FRAMES)


def _median_of_neighbours(power: np.ndarray) -> np.ndarray:
    """In frequency. The frames are laid end to end, as SciPy's filter is far quicker in one dimension."""
    reach = _NEIGHBOURS // 2
    padded = np.pad(power, ((0, 0), (reach, reach)), "symmetric")
    return median_filter(padded.ravel(), _NEIGHBOURS).reshape(padded.shape)[:, reach:-reach]
