"""Decodes recordings to 16 kHz mono, and refuses damaged ones."""

import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, BinaryIO

import numpy as np
import soundfile
import soxr

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")
# About -70 dB: above 16-bit dither, and far below the faintest recorded speech.
SILENCE_LEVEL = 3e-4
_BLOCK_SECONDS = 10
_SAMPLE_BYTES = 4
# Recorders that stream a WAV cannot know its size, and write a value from here up.
_UNKNOWN_WAV_SIZE = 0x7FFF0000
_UNKNOWN_FRAMES = 2**62


class BadAudio(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


class _SequentialFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after every read, and a seek garbles the next few MP3 frames.
        return False


@contextmanager
def _open(path: Path) -> Iterator[soundfile.SoundFile]:
    with _SequentialFile(path) as file:
        if file.format != "MP3":
            yield file
            return
    # Where an MP3 does not state its length, libsndfile guesses it from the file's size and stops reading
    # there, which can lose most of a recording. A pipe has no size to guess from.
    reader, writer = os.pipe()

    def feed() -> None:
        with suppress(OSError), os.fdopen(writer, "wb") as pipe, path.open("rb") as source:
            _skip_id3_tag(source)
            shutil.copyfileobj(source, pipe)

    Thread(target=feed, daemon=True).start()
    with _SequentialFile(reader) as file:
        yield file


def _skip_id3_tag(mp3: BinaryIO) -> None:
    """libsndfile cannot pass over a large tag, such as cover art, in a pipe."""
    head = mp3.read(10)
    size = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    mp3.seek(10 + size if head.startswith(b"ID3") else 0)


def stream(path: Path) -> Iterator[np.ndarray]:
    """Yield a recording of any length in blocks. Damage may only show at its end."""
    if not path.is_file():
        raise BadAudio(path, "file not found")
    if path.stat().st_size == 0:
        raise BadAudio(path, "empty file")
    file, frames = None, 0
    try:
        with _open(path) as file:
            resampler = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, 1)
            while len(block := file.read(_BLOCK_SECONDS * file.samplerate, "float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise BadAudio(path, "NaN or infinite samples")
                frames += len(block)
                yield resampler.resample_chunk(block.mean(axis=1))
            if frames < file.frames < _UNKNOWN_FRAMES or _log_shows_a_cut(file.extra_info):
                raise BadAudio(path, "truncated or corrupt")
    except soundfile.LibsndfileError as error:
        reason = "not readable as WAV, FLAC, MP3 or OGG" if file is None else "truncated or corrupt"
        raise BadAudio(path, reason) from error
    if frames == 0:
        raise BadAudio(path, "empty file")
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _log_shows_a_cut(log: str) -> bool:
    # libsndfile reads a cut WAV or OGG without complaint, and tells of it only in its log.
    if sizes := re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE):
        return int(sizes[2]) < int(sizes[1]) < _UNKNOWN_WAV_SIZE
    return "lacks an end-of-stream bit" in log


def is_silent(samples: np.ndarray) -> bool:
    return len(samples) == 0 or float(np.ptp(samples)) < 2 * SILENCE_LEVEL


class Decoded:
    """A recording decoded once, and kept on disk if it is long, so that any stretch can be read."""

    def __init__(self, path: Path, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        digest = hashlib.sha256()
        for block in stream(path):
            scratch.write(block.tobytes())
            digest.update(block.tobytes())
        self.length = scratch.tell() // _SAMPLE_BYTES
        self.digest = digest.hexdigest()

    def blocks(self, start: int, end: int) -> Iterator[np.ndarray]:
        for first in range(start, end, _BLOCK_SECONDS * SAMPLE_RATE):
            self._scratch.seek(first * _SAMPLE_BYTES)
            count = min(end - first, _BLOCK_SECONDS * SAMPLE_RATE)
            yield np.frombuffer(self._scratch.read(count * _SAMPLE_BYTES), np.float32)


def to_flac(samples: np.ndarray) -> bytes:
    # Float recordings and resampling can pass full scale, which 16 bits would clip.
    peak = max(1.0, float(np.abs(samples).max()))
    buffer = io.BytesIO()
    soundfile.write(buffer, samples / peak, SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return buffer.getvalue()


def from_bytes(encoded: bytes) -> np.ndarray:
    samples, rate = soundfile.read(io.BytesIO(encoded), dtype="float32", always_2d=True)
    return from_array(samples, rate)


def from_array(samples: np.ndarray, rate: int) -> np.ndarray:
    """From samples, or (samples, channels), as floats or as signed integers at their type's full scale."""
    if samples.ndim not in (1, 2) or samples.shape[1:] > samples.shape[:1] or samples.dtype.kind not in "fi":
        raise InputError(f"Audio is (samples,) or (samples, channels), not {samples.dtype} {samples.shape}.")
    if not np.isfinite(samples).all():
        raise InputError("The audio has NaN or infinite samples.")
    scale = np.iinfo(samples.dtype).max + 1 if samples.dtype.kind == "i" else 1
    mono = (samples if samples.ndim == 1 else samples.mean(axis=1)).astype(np.float32) / np.float32(scale)
    return mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE)
