"""Hashes by which a take is known again in another dataset, without its audio or its name."""

import hashlib
import math

# Two cuts of one recording that overlap by this much are sure to share a fingerprint.
_GRID_SECONDS = 2


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def of_audio(audio_key: str) -> str:
    return _short(f"audio/{audio_key}")


def of_take(corpus: str, take: str) -> str:
    """Shared by every microphone and every processed version."""
    return _short(f"take/{corpus}/{take}")


def of_stretch(recording_digest: str, start: float, end: float) -> list[str]:
    ticks = range(math.ceil(start / _GRID_SECONDS), math.ceil(end / _GRID_SECONDS))
    return [_short(f"moment/{recording_digest}/{tick}") for tick in ticks]
