"""A Piper voice, slowed and slurred. It imitates no real disorder."""

import os
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from tqdm import tqdm

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.demo.sentences import make_sentences
from apgrpo_hf.errors import needs_extra
from apgrpo_hf.files.writing import write_json_lines

CLIPS = {"train": 48, "validation": 8, "test": 30}
_VOICES, _VOICE = "rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx"
_SLOWING = 1.4
_WINDOW, _HOP = 512, 128
_BLUR_SECONDS = 0.055


def slur(samples: np.ndarray, blur_seconds: float = _BLUR_SECONDS) -> np.ndarray:
    """Smear the spectrum over time, so that each sound runs into the next."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import ShortTimeFFT

    transform = ShortTimeFFT.from_window("hann", SAMPLE_RATE, _WINDOW, _WINDOW - _HOP)
    spectrum = transform.stft(samples)
    level = gaussian_filter1d(np.sqrt(np.abs(spectrum)), blur_seconds * SAMPLE_RATE / _HOP, axis=1) ** 2
    slurred = transform.istft(level * np.exp(1j * np.angle(spectrum)), k1=len(samples))
    return 0.5 * slurred / np.abs(slurred).max()


class Speaker:
    def __init__(self, slowing: float = _SLOWING) -> None:
        # Piper runs on ONNX Runtime, which would report usage to its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with needs_extra("demo"):
            from piper_tts import PiperVoice, SynthesisConfig

        self._voice = PiperVoice.load(
            hf_hub_download(_VOICES, _VOICE), hf_hub_download(_VOICES, f"{_VOICE}.json")
        )
        # Piper's noise cannot be seeded, so it is off.
        self._style = SynthesisConfig(length_scale=slowing, noise_scale=0.0, noise_w_scale=0.0)

    def say(self, sentence: str) -> np.ndarray:
        """Slow but still clear, at 16 kHz."""
        chunks = [chunk.audio_float_array for chunk in self._voice.synthesize(sentence, self._style)]
        return 0.5 * soxr.resample(np.concatenate(chunks), self._voice.config.sample_rate, SAMPLE_RATE)


def make_recordings(folder: Path, seed: int = 0) -> None:
    """Write an AudioFolder in which only the test clips have transcripts."""
    speaker = Speaker()
    splits = [split for split, count in CLIPS.items() for _ in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, sentence in enumerate(tqdm(make_sentences(len(splits), seed), desc="Speaking", unit="clip")):
        name = f"synthetic-{index:03}.wav"
        soundfile.write(folder / name, slur(speaker.say(sentence)), SAMPLE_RATE)
        text = sentence if splits[index] == "test" else None
        rows.append({"file_name": name, "text": text, "speaker": "synthetic", "split": splits[index]})
    write_json_lines(folder / "metadata.jsonl", rows)
