"""Decodes recordings to 16 kHz mono through PyAV, and refuses damaged ones."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
import soundfile
import soxr

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.containers import find_damage
from apgrpo_hf.errors import InputError

SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".mp4", ".mov", ".webm", ".mkv"),
    *(".3gp", ".3ga", ".amr", ".aif", ".aiff", ".caf", ".wma"),
)
# FFmpeg also opens playlists, which may name other files or an address on the network.
_FORMATS = "wav,w64,flac,mp3,ogg,mov,aac,matroska,amr,aiff,caf,asf,au,nistsphere"
_BLOCK_SECONDS = 10
_SAMPLE_BYTES = 4
# Encoders pad, and containers round.
_MISSING_SECONDS = 0.15
_OPPOSED = -0.3


class BadAudio(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def stream(path: Path) -> Iterator[np.ndarray]:
    """Yield a recording of any length in blocks. Damage may only show at its end."""
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise BadAudio(path, "empty file")
            if (damage := find_damage(file)) == "cut short":
                raise BadAudio(path, "truncated or corrupt")
        container = _open(path, **({"ignore_length": "1"} if damage else {}))
    except av.FFmpegError as error:
        raise BadAudio(path, "not readable as audio") from error
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        raise BadAudio(path, "file not found" if is_missing else str(error.strerror).lower()) from error
    with container:
        if not container.streams.audio:
            raise BadAudio(path, "no sound track")
        try:
            yield from _mono_blocks(container, path)
        except av.FFmpegError as error:
            raise BadAudio(path, "truncated or corrupt") from error


def rough_seconds(path: Path) -> float:
    """By its header alone. Infinite if that does not say."""
    with suppress(av.FFmpegError, OSError), _open(path) as container:
        return (container.duration or np.inf) / av.time_base
    return np.inf


def _open(path: Path, **options: str) -> Any:
    options["format_whitelist"] = _FORMATS
    return av.open(f"file:{path.absolute()}", container_options=options)


def _mono_blocks(container: Any, path: Path) -> Iterator[np.ndarray]:
    track, seconds = container.streams.best("audio"), 0.0
    # Files that were joined may change their rate on the way.
    for (rate, _), frames in groupby(container.decode(track), lambda each: (each.rate, each.layout.name)):
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for block in _float_blocks(frames, _BLOCK_SECONDS * rate):
            if not np.isfinite(block).all():
                raise BadAudio(path, "NaN or infinite samples")
            seconds += len(block) / rate
            yield resampler.resample_chunk(_mixed(block))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    if not seconds:
        raise BadAudio(path, "empty file")
    if seconds < _stated_seconds(container, track) - _MISSING_SECONDS:
        raise BadAudio(path, "truncated or corrupt")


def _float_blocks(frames: Iterator[Any], size: int) -> Iterator[np.ndarray]:
    """(samples, channels)."""
    converter = av.AudioResampler("flt", frame_size=size)
    for block in chain.from_iterable(map(converter.resample, chain(frames, [None]))):
        yield block.to_ndarray().reshape(block.samples, -1)


def _stated_seconds(container: Any, track: Any) -> float:
    """0 where FFmpeg only guesses, from the bit rate. An MP3 that states its length states its delay too."""
    kind = container.format.name
    if kind in ("aac", "amr", "wav", "ogg", "asf") or (kind == "mp3" and not track.start_time):
        return 0.0
    if track.duration:
        return float(track.duration * track.time_base)
    is_alone = len(container.streams) == 1 and container.duration
    return (container.duration - (container.start_time or 0)) / av.time_base if is_alone else 0.0


def _mixed(block: np.ndarray) -> np.ndarray:
    """The mean of the channels. One that is wired the wrong way round is turned over, or it would cancel."""
    if block.shape[1] == 1:
        return np.ascontiguousarray(block[:, 0])
    channels = np.ascontiguousarray(block.T)
    centred = channels - channels.mean(axis=1, keepdims=True)
    products = np.einsum("ij,kj->ik", centred, centred).astype(np.float64)
    is_opposed = products[0] < _OPPOSED * np.sqrt(products[0, 0] * products.diagonal())
    return np.where(is_opposed[:, None], -channels, channels).mean(axis=0)


def is_silent(samples: np.ndarray) -> bool:
    """Without any signal, as a muted microphone records. `speech.holds_speech` judges all other sound."""
    return len(samples) == 0 or float(np.ptp(samples)) < 2**-16


def within_full_scale(samples: np.ndarray) -> np.ndarray:
    """A float recording may be at an integer's scale, and resampling can pass full scale too."""
    return samples / max(1.0, float(np.abs(samples).max(initial=0)))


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
    buffer = io.BytesIO()
    soundfile.write(buffer, within_full_scale(samples), SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return buffer.getvalue()


def from_bytes(encoded: bytes) -> np.ndarray:
    """A dataset's own clip."""
    samples, rate = soundfile.read(io.BytesIO(encoded), dtype="float32", always_2d=True)
    return from_array(samples, rate)


def from_array(samples: np.ndarray, rate: int) -> np.ndarray:
    """From samples, or (samples, channels), as floats or as signed integers at their type's full scale."""
    if samples.ndim not in (1, 2) or samples.shape[1:] > samples.shape[:1] or samples.dtype.kind not in "fi":
        raise InputError(f"Audio is (samples,) or (samples, channels), not {samples.dtype} {samples.shape}.")
    if not np.isfinite(samples).all():
        raise InputError("The audio has NaN or infinite samples.")
    scale = np.iinfo(samples.dtype).max + 1 if samples.dtype.kind == "i" else 1
    mono = _mixed((samples[:, None] if samples.ndim == 1 else samples).astype(np.float32) / np.float32(scale))
    return mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE)
