"""Splits text into the words that a speaker would have said."""

import unicodedata
from functools import lru_cache

import regex
from num2words import num2words

from apgrpo_hf.text.placeholder import between_placeholders

_PUNCTUATION = r""".,;:!?'"“”„«»¿¡।،؟\-–—"""
_TOKEN = regex.compile(
    rf"""(?P<currency>[$£€])?(?P<number>[0-9]+(?:,[0-9]{{3}})*(?:\.[0-9]+)?)(?P<suffix>(?:st|nd|rd|th|'?s)\b)?
    |(?P<word>[\p{{L}}\p{{M}}]+(?:'[\p{{L}}\p{{M}}]+)*)
    |(?P<gap>[\s{_PUNCTUATION}]+)
    |(?P<symbol>.)""",
    regex.VERBOSE | regex.DOTALL,
)
_NOTE = regex.compile(r"\[[^\]]*\]|\([^)]*\)|<[^>]*>")
# Enough for `..." `. Longer runs of spaces and punctuation would be a free way to pad a transcript.
_FREE_GAP = 5
_MAX_DIGITS = 12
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
    readings = _ENGLISH_READINGS if language == "en" else {}
    words: list[str] = []
    text = f" {UNVOICEABLE} ".join(map(str.strip, between_placeholders(text)))
    for token in _TOKEN.finditer(unicodedata.normalize("NFKC", text).lower().replace("’", "'")):
        if token["number"]:
            words += _read_number(token["number"], token["suffix"], language)
            if token["currency"]:
                words.append(readings.get(token["currency"], UNVOICEABLE))
        elif token["word"]:
            words.append(readings.get(token["word"], token["word"]))
        elif token["symbol"]:
            words.append(readings.get(token["symbol"], UNVOICEABLE))
        elif len(token["gap"]) > _FREE_GAP:
            words.append(UNVOICEABLE * (len(token["gap"]) - _FREE_GAP))
    return tuple(words)


def without_notes(text: str) -> str:
    """A transcriber's note in brackets is not speech."""
    return _NOTE.sub(" ", text)


def voiceable_words(text: str, language: str) -> list[str]:
    """For aligning, where what cannot be said is passed over. A reward must charge for it instead."""
    return [word for word in spoken_words(text, language) if UNVOICEABLE not in word]


def _read_number(written: str, suffix: str | None, language: str) -> list[str]:
    digits = written.replace(",", "")
    if len(digits) > 1 and (len(digits) > _MAX_DIGITS or regex.match(r"0[0-9]|.*\..*0$", digits)):
        # Read figure by figure, or leading and trailing zeros would cost nothing.
        return [word for digit in digits.replace(".", "") for word in _read_number(digit, None, language)]
    form = "cardinal"
    if language == "en" and "." not in digits:
        if suffix in ("st", "nd", "rd", "th"):
            form = "ordinal"
        elif regex.fullmatch(r"(19|20)[0-9]{2}", written):
            form = "year"
    try:
        reading = num2words(float(digits) if "." in digits else int(digits), lang=language, to=form)
    except (NotImplementedError, OverflowError):
        return [UNVOICEABLE * len(digits)]
    words = regex.findall(r"[\p{L}\p{M}']+", reading.lower())
    if suffix and suffix.endswith("s"):
        words[-1] = regex.sub("y$", "ie", words[-1]) + "s"
    return words
