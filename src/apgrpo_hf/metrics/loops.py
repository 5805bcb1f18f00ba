"""Tells a transcript that has got stuck, with no reference."""

import regex

from apgrpo_hf.text.placeholder import without_placeholders

_REPEATED_PHRASE = regex.compile(r"(?<!\S)((?:\S+ ){1,12}?)\1{4,}")
# People stammer, and clinicians ask for "pa pa pa", but a model that is stuck goes on for longer.
_LOOP_WORDS = 16


def is_looping(text: str, least_words: int = _LOOP_WORDS) -> bool:
    """By the text alone. Where there is evidence of the sound, that decides: see `trusted_transcript`."""
    words = regex.findall(r"(?V1)\p{Han}|[[\w']--\p{Han}]+", without_placeholders(text).lower())
    return any(len(stretch) >= least_words for stretch in repeated_stretches(words))


def repeated_stretches(words: list[str]) -> list[range]:
    """The places where a word or a phrase comes five times running, or more. No word may hold a space."""
    line = " ".join(words) + " "
    return [
        range(line.count(" ", 0, found.start()), line.count(" ", 0, found.end()))
        for found in _REPEATED_PHRASE.finditer(line)
    ]
