import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from tiny import sound

from apgrpo_hf.audio import decoding
from apgrpo_hf.audio.pauses import cut_at_pauses


def read(path):
    return np.concatenate(list(decoding.stream(path)))


@pytest.mark.parametrize("suffix", decoding.SUFFIXES)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44100, 2)])
def test_formats_rates_and_channels(tmp_path, suffix, rate, channels):
    tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(12 * rate) / rate)
    soundfile.write(tmp_path / f"a{suffix}", np.tile(tone[:, None], channels), rate)
    samples = read(tmp_path / f"a{suffix}")
    assert len(samples) == 12 * 16_000
    expected = 0.3 * np.sin(2 * np.pi * 440 * np.arange(len(samples)) / 16_000)
    assert np.abs(samples - expected)[800:-800].max() < 0.08


@pytest.mark.parametrize("suffix", decoding.SUFFIXES)
def test_truncation_is_seen(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    soundfile.write(path, sound(0, 5), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(decoding.BadAudio, match="truncated"):
        read(path)


def test_a_streamed_wav_is_not_taken_for_a_truncated_one(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(0), 16_000)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert len(read(tmp_path / "a.wav")) == 16_000


@pytest.mark.parametrize("noise_first", [True, False])
def test_an_mp3_without_a_length_header_is_read_whole(tmp_path, noise_first):
    parts = [np.random.default_rng(0).normal(0, 0.2, 4 * 16_000), np.zeros(4 * 16_000)]
    soundfile.write(tmp_path / "a.mp3", np.concatenate(parts if noise_first else parts[::-1]), 16_000)
    content = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(content[content.index(content[:2], 200) :])
    assert len(read(tmp_path / "a.mp3")) / 16_000 == pytest.approx(8, abs=0.2)


def test_loud_float_audio_is_scaled_not_clipped():
    loud = sound(0) * 100
    assert decoding.from_bytes(decoding.to_flac(loud)) == pytest.approx(loud / np.abs(loud).max(), abs=1e-4)


@given(st.floats(0.1, 200), st.integers(1, 20))
def test_pieces_fit_the_window_and_lose_nothing(seconds, blocks):
    samples = np.random.default_rng(0).random(int(seconds * 16_000), np.float32)
    starts, pieces = zip(*cut_at_pauses(np.array_split(samples, blocks)), strict=True)
    assert max(map(len, pieces)) <= 30 * 16_000
    assert np.array_equal(np.concatenate(pieces), samples)
    assert starts[-1] == pytest.approx((len(samples) - len(pieces[-1])) / 16_000)


def test_cuts_fall_in_pauses():
    samples = sound(0, 40)
    for pause in (13, 28):
        samples[pause * 16_000 : pause * 16_000 + 8000] = 0
    assert [int(start) for start, _ in cut_at_pauses([samples])] == [0, 13, 28]
