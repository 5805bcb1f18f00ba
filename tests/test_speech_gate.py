import numpy as np
import pytest
import soundfile
import tiny
import torch
from scipy.signal import butter, sosfilt
from stored import read_lines, rows_of

from apgrpo_hf import Recogniser
from apgrpo_hf.audio.silero import voice_probabilities
from apgrpo_hf.audio.speech import holds_speech


def noise(kind, decibels, seconds=6, seed=0):
    time = np.arange(seconds * 16_000) / 16_000
    hiss = np.random.default_rng(seed).normal(size=len(time))
    rumble = sosfilt(butter(1, 200, fs=16_000, output="sos"), hiss)
    samples = {
        "hiss": hiss,
        "room": rumble,
        "hum": sum(np.sin(2 * np.pi * 50 * step * time) / step for step in range(1, 8)) + 0.02 * hiss,
        "fan": rumble * (1 + 0.3 * np.sin(2 * np.pi * 19 * time)) + 0.1 * np.sin(2 * np.pi * 133 * time),
    }[kind]
    return (samples / samples.std() * 10 ** (decibels / 20)).astype(np.float32)


@pytest.mark.parametrize("decibels", [-75, -60, -45])
@pytest.mark.parametrize("kind", ["hiss", "room", "hum", "fan"])
def test_noise_is_not_speech_and_a_faint_voice_in_it_is(kind, decibels):
    samples = noise(kind, decibels)
    assert not holds_speech(samples)
    assert not holds_speech(np.round(samples * 2**15) / 2**15)
    time = np.arange(8000) / 16_000
    vowel = sum(np.sin(2 * np.pi * step * (140 + 10 * time) * time) for step in range(1, 7)) * np.hanning(
        8000
    )
    samples[40_000:48_000] += vowel / vowel.std() * 10 ** ((decibels + 10) / 20)
    assert holds_speech(samples)


@pytest.mark.parametrize("length", [1, 512, 24_001])
def test_the_detector_gives_what_sileros_own_onnx_model_does(length, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    from silero_vad import load_silero_vad

    time = np.arange(length) / 16_000
    vowel = sum(np.sin(2 * np.pi * step * (120 + 30 * time) * time) / step for step in range(1, 20))
    samples = (0.1 * vowel * np.sin(9 * time) ** 2 + noise("hiss", -50)[:length]).astype(np.float32)
    whole_windows = torch.from_numpy(np.pad(samples, (0, -length % 512)))
    expected = load_silero_vad(onnx=True).audio_forward(whole_windows, 16_000)[0].numpy()
    np.testing.assert_allclose(voice_probabilities(samples), expected, rtol=1e-3, atol=1e-5)


def test_a_long_pause_gets_no_words_and_is_no_clip(apgrpo, whisper, listener, tmp_path):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/pause.wav", noise("room", -60, 45), 16_000)
    soundfile.write(tmp_path / "in/talk.wav", tiny.sound(0), 16_000)
    assert Recogniser(whisper)(noise("hum", -60, 3)) == ""
    assert apgrpo("transcribe", listener, tmp_path / "in/pause.wav").out.strip() == ""
    apgrpo("prepare", "folder", tmp_path / "in", tmp_path / "out", "--no-evidence")
    assert list(rows_of(tmp_path / "out")) == ["talk"]
    assert read_lines(tmp_path / "out/problems.jsonl")[0]["reason"] == "no speech"
