"""Decides how much of an anchor model's transcript the sound supports. Only that is ever learnt."""

from collections.abc import Iterator, Mapping
from statistics import fmean, median
from typing import Any

import regex

from apgrpo_hf.dataset.columns import HeardWord, anchor_transcript, heard_by_each
from apgrpo_hf.metrics.anchors import is_another_language
from apgrpo_hf.metrics.loops import repeated_stretches

# On severe TORGO speech, what Whisper invents for noise, or a loop, has a mean CTC confidence below this.
_LEAST_SUPPORT = 0.1
_LEAST_SUPPORT_OF_REPEATS = 0.3


def first_trusted_transcript(row: Mapping[str, Any], language: str) -> str | None:
    return next(filter(None, (trusted_transcript(heard, language) for heard in heard_by_each(row))), None)


def trusted_transcript(heard: list[HeardWord], language: str) -> str | None:
    """Its sentences that the CTC model also hears. None if there are none, or if the model was stuck."""
    if is_another_language(heard, language) or _is_stuck(heard):
        return None
    supported = [words for words in _sentences(heard) if fmean(_support(words) or [0]) >= _LEAST_SUPPORT]
    return " ".join(map(anchor_transcript, supported)) or None


def _support(words: list[HeardWord]) -> list[float]:
    return [word["ctc_confidence"] for word in words if word["ctc_confidence"] is not None]


def _is_stuck(heard: list[HeardWord]) -> bool:
    """Repeats that are in the sound are speech: a stammer, or a drill such as "pa pa pa"."""
    bare = [regex.sub(r"\W", "", word["word"].lower()) or "_" for word in heard]
    return any(
        median(_support(heard[stretch.start : stretch.stop]) or [0]) < _LEAST_SUPPORT_OF_REPEATS
        for stretch in repeated_stretches(bare)
    )


def _sentences(heard: list[HeardWord]) -> Iterator[list[HeardWord]]:
    first = 0
    for end, word in enumerate(heard, 1):
        is_title = regex.fullmatch(r"Mr?s?\.|Dr\.|St\.|(\p{L}\.)+", word["word"])
        if end == len(heard) or (regex.search(r"\p{Sentence_Terminal}\W*$", word["word"]) and not is_title):
            yield heard[first:end]
            first = end
