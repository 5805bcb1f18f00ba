"""Writes a recording's transcript as text, JSON, SRT or WebVTT."""

import html
import json
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import Any

import numpy as np

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.metrics.normaliser import join_characters
from apgrpo_hf.policies.completions import Word

_LINE, _HOP = 42, SAMPLE_RATE // 50
# A cue would otherwise show words long before they are said.
_PAUSE_SECONDS = 1.5
# A CTC model marks only the start of a word's last sound.
_LINGER_SECONDS = 0.3

Cue = tuple[float, float, str]


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    looping: bool
    speech_times: np.ndarray
    """The moments, in seconds from the recording's start, at which it is loud enough to be speech."""
    words: Sequence[Word] = ()
    """As they are shown, and timed from the recording's start. Empty if the model gives no times."""


def speech_times(start: float, samples: np.ndarray) -> np.ndarray:
    level = np.pad(samples, (0, -len(samples) % _HOP)).reshape(-1, _HOP).std(axis=1)
    return start + np.flatnonzero(level >= np.quantile(level, 0.95) / 10) * _HOP / SAMPLE_RATE


def _cues(segments: list[Segment]) -> Iterator[Cue]:
    for segment in segments:
        yield from _timed_cues(segment) if segment.words else _estimated_cues(segment)


def _in_two_lines(text: str) -> list[str]:
    lines = textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)
    return ["\n".join(pair) for pair in batched(lines, 2, strict=False)]


def _timed_cues(segment: Segment) -> Iterator[Cue]:
    starts, ends = np.array([(word.start, word.end) for word in segment.words]).T
    ends = np.minimum(ends + _LINGER_SECONDS, [*starts[1:], segment.end])
    cuts = [0, *(np.flatnonzero(starts[1:] - ends[:-1] > _PAUSE_SECONDS) + 1), len(starts)]
    for first, last in pairwise(cuts):
        for text in _in_two_lines(" ".join(word.text for word in segment.words[first:last])):
            after = first + len(text.split())
            yield starts[first], ends[after - 1], join_characters(text)
            first = after


def _estimated_cues(segment: Segment) -> Iterator[Cue]:
    """Without word times, a segment's speech is shared out by letters."""
    texts = _in_two_lines(segment.text)
    shares = np.cumsum([0, *map(len, texts)]) / max(sum(map(len, texts)), 1)
    times = np.quantile(
        np.append(segment.speech_times, min(segment.speech_times[-1] + 0.2, segment.end)), shares
    )
    yield from zip(times, times[1:], texts, strict=False)


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(math.floor(seconds * 1000 + 0.5), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"


def _text(segments: list[Segment]) -> str:
    return " ".join(word for segment in segments for word in segment.text.split())


def _json(segments: list[Segment]) -> str:
    parts = [
        {"start": round(s.start, 3), "end": round(s.end, 3), "text": s.text, "looping": s.looping}
        | ({"words": list(map(_rounded, s.words))} if s.words else {})
        for s in segments
    ]
    return json.dumps({"text": _text(segments), "segments": parts}, ensure_ascii=False)


def _rounded(word: Word) -> dict[str, Any]:
    return {
        key: round(value, 3) if isinstance(value, float) else value for key, value in word._asdict().items()
    }


def _srt(segments: list[Segment]) -> str:
    # SRT has tags but no escapes.
    plain = str.maketrans("<>{}", "‹›()")
    return "\n".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(plain)}\n"
        for number, (start, end, text) in enumerate(_cues(segments), start=1)
    )


def _vtt(segments: list[Segment]) -> str:
    cues = (
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, False)}\n"
        for start, end, text in _cues(segments)
    )
    return "\n".join(["WEBVTT\n", *cues])


FORMATS: dict[str, Callable[[list[Segment]], str]] = {"text": _text, "json": _json, "srt": _srt, "vtt": _vtt}
