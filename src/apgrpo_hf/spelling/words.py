"""Splits text into the words that a speaker would have said."""

from functools import lru_cache

import regex

from apgrpo_hf.text.folding import lower, tidy
from apgrpo_hf.text.numerals import NUMERAL, PLAIN_NUMERAL, readings
from apgrpo_hf.text.placeholder import between_placeholders

_PUNCTUATION = r""".,;:!?'"“”„«»¿¡।،؟\-–—"""
_ENGLISH_TOKEN, _OTHER_TOKEN = (
    regex.compile(
        rf"""(?P<numeral>{numeral})
        |(?P<word>[\p{{L}}\p{{M}}]+(?:'[\p{{L}}\p{{M}}]+)*)
        |(?P<gap>[\s{_PUNCTUATION}]+)
        |(?P<symbol>.)""",
        regex.VERBOSE | regex.DOTALL,
    )
    for numeral in (NUMERAL, PLAIN_NUMERAL)
)
_NOTE = regex.compile(r"\[[^\]]*\]|\([^)]*\)|<[^>]*>")
# Enough for `..." `. Longer runs of spaces and punctuation would be a free way to pad a transcript.
_FREE_GAP = 5
UNVOICEABLE = "\ufffd"
_ENGLISH_READINGS = {
    "%": "percent",
    "&": "and",
    "$": "dollars",
    "£": "pounds",
    "€": "euros",
    "mr": "mister",
    "mrs": "missus",
    "dr": "doctor",
    "ok": "okay",
}


@lru_cache(maxsize=16_384)
def spoken_words(text: str, language: str = "en") -> tuple[str, ...]:
    """Lower-case words, with numbers spelt out. What cannot be said becomes a word of `UNVOICEABLE`."""
    pattern, names = (_ENGLISH_TOKEN, _ENGLISH_READINGS) if language == "en" else (_OTHER_TOKEN, {})
    words: list[str] = []
    text = f" {UNVOICEABLE} ".join(map(str.strip, between_placeholders(text)))
    for token in pattern.finditer(lower(tidy(text), language).replace("\u200c", "")):
        if token["numeral"]:
            words += next(iter(readings(token[0], language)), [UNVOICEABLE * len(token[0])])
        elif token["word"]:
            words.append(names.get(token["word"], token["word"]))
        elif token["symbol"]:
            words.append(names.get(token["symbol"], UNVOICEABLE))
        elif len(token["gap"]) > _FREE_GAP:
            words.append(UNVOICEABLE * (len(token["gap"]) - _FREE_GAP))
    return tuple(words)


def without_notes(text: str) -> str:
    """A transcriber's note in brackets is not speech."""
    return _NOTE.sub(" ", text)


def voiceable_words(text: str, language: str) -> list[str]:
    """For aligning, where what cannot be said is passed over. A reward must charge for it instead."""
    return [word for word in spoken_words(text, language) if UNVOICEABLE not in word]
