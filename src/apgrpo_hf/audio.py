"""Decodes recordings to 16 kHz mono, and refuses damaged ones."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from apgrpo_hf.errors import InputError

SAMPLE_RATE = 16_000
SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")
MAX_CLIP_SECONDS = 30.0
MIN_CLIP_SECONDS = 0.1
# About -70 dB: above 16-bit dither, and far below the faintest recorded speech.
SILENCE_LEVEL = 3e-4
_BLOCK_SECONDS = 10
# Recorders that stream a WAV cannot know its size, and write a value from here up.
_UNKNOWN_WAV_SIZE = 0x7FFF0000


class BadAudio(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def stream(path: Path) -> Iterator[np.ndarray]:
    """Yield a recording of any length in blocks. Damage may only show at its end."""
    if not path.is_file():
        raise BadAudio(path, "file not found")
    if path.stat().st_size == 0:
        raise BadAudio(path, "empty file")
    try:
        file = soundfile.SoundFile(path)
    except soundfile.LibsndfileError as error:
        raise BadAudio(path, "not readable as WAV, FLAC, MP3 or OGG") from error
    with file:
        resampler = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, 1)
        frames = 0
        try:
            while len(block := file.read(_BLOCK_SECONDS * file.samplerate, "float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise BadAudio(path, "NaN or infinite samples")
                frames += len(block)
                yield resampler.resample_chunk(block.mean(axis=1))
        except soundfile.LibsndfileError as error:
            raise BadAudio(path, "truncated or corrupt") from error
        if _ends_early(file, frames):
            raise BadAudio(path, "truncated or corrupt")
        if frames == 0:
            raise BadAudio(path, "empty file")
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _ends_early(file: soundfile.SoundFile, frames_read: int) -> bool:
    # libsndfile reads a cut WAV or OGG without complaint, and tells of it only in its log.
    if sizes := re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE):
        return int(sizes[2]) < int(sizes[1]) < _UNKNOWN_WAV_SIZE
    if file.format == "OGG":
        return "lacks an end-of-stream bit" in file.extra_info
    # The length of an MP3 without a Xing header is only an estimate.
    return frames_read < file.frames - 0.25 * file.samplerate


def is_silent(samples: np.ndarray) -> bool:
    return len(samples) == 0 or float(np.ptp(samples)) < 2 * SILENCE_LEVEL


def read_clip(path: Path) -> np.ndarray:
    """Read a recording that must fit a model's window."""
    samples = np.zeros(0, np.float32)
    for block in stream(path):
        samples = np.concatenate([samples, block])
        if len(samples) > MAX_CLIP_SECONDS * SAMPLE_RATE:
            raise BadAudio(path, f"longer than {MAX_CLIP_SECONDS:.0f} s")
    if len(samples) < MIN_CLIP_SECONDS * SAMPLE_RATE:
        raise BadAudio(path, f"shorter than {MIN_CLIP_SECONDS} s")
    if is_silent(samples):
        raise BadAudio(path, "silence")
    return samples


def to_flac(samples: np.ndarray) -> bytes:
    # Float recordings and resampling can pass full scale, which 16 bits would clip.
    peak = max(1.0, float(np.abs(samples).max()))
    buffer = io.BytesIO()
    soundfile.write(buffer, samples / peak, SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return buffer.getvalue()


def from_bytes(encoded: bytes) -> np.ndarray:
    samples, rate = soundfile.read(io.BytesIO(encoded), dtype="float32", always_2d=True)
    mono = samples.mean(axis=1)
    return mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE)
