import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import sound

from apgrpo_hf.audio.perturbation import add_white_noise, augment


@given(st.integers(0, 2**56), st.floats(0.1, 2))
def test_augmenting_is_seeded_keeps_within_the_window_and_leaves_its_input(seed, seconds):
    clip = sound(0, seconds)
    changed = augment(clip, seed, 32_000)
    assert changed.dtype == np.float32 and 0.86 * len(clip) < len(changed) <= min(1.18 * len(clip), 32_000)
    np.testing.assert_array_equal(clip, sound(0, seconds))
    np.testing.assert_array_equal(changed, augment(clip, seed, 32_000))
    assert not np.array_equal(changed, augment(clip, seed + 1, 32_000))


@pytest.mark.parametrize("snr", [20, 0, -5])
def test_white_noise_has_the_ratio_asked_for(snr):
    clip = sound(0, 2)
    noise = add_white_noise(clip, snr, seed=1) - clip
    assert 10 * np.log10(np.mean(clip**2) / np.mean(noise**2)) == pytest.approx(snr, abs=1e-3)
    low, high = np.array_split(np.abs(np.fft.rfft(noise)) ** 2, 2)
    assert low.sum() / high.sum() == pytest.approx(1, abs=0.1)
