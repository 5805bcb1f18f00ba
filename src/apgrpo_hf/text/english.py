"""English words and signs that can be written in several ways, each with what it may stand for."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import regex

FILLERS = frozenset(("uh", "um", "uhm", "umm", "erm", "hmm", "hm", "mm", "mmm", "mhm"))
SIGNS = {
    "%": ("percent", "per cent"),
    "&": ("and",),
    "+": ("plus",),
    "=": ("equals", "is"),
    "<": ("less than", "under", "below"),
    ">": ("greater than", "more than", "over", "above"),
    "@": ("at",),
    "#": ("number", ""),
    "°": ("degrees", "degree"),
    "×": ("times", "by"),
    "$": ("dollars", "dollar"),
    "£": ("pounds", "pound"),
    "€": ("euros", "euro"),
}
_WORDS = {
    "mr": ("mister",),
    "mrs": ("missus",),
    "ms": ("ms", "miss"),
    "dr": ("doctor", "drive"),
    "st": ("saint", "street"),
    "prof": ("professor", "prof"),
    "jr": ("junior",),
    "sr": ("senior",),
    "vs": ("versus",),
    "etc": ("et cetera",),
    "etcetera": ("et cetera",),
    "ok": ("okay", "o k"),
    "okay": ("okay", "o k"),
    "alright": ("all right",),
    "percent": ("percent", "per cent"),
    "am": ("am", "a m"),
    "won't": ("will not",),
    "can't": ("can not",),
    "cannot": ("can not",),
    "shan't": ("shall not",),
    "ain't": ("aint",),
    "let's": ("let us",),
    "y'all": ("you all",),
    "gonna": ("going to",),
    "wanna": ("want to",),
    "gotta": ("got to",),
    "kinda": ("kind of",),
    "sorta": ("sort of",),
}
_UNITS = {
    **{"mg": "milligram", "mcg": "microgram", "g": "gram", "kg": "kilogram", "ml": "milliliter"},
    **{
        "mm": "millimeter",
        "cm": "centimeter",
        "km": "kilometer",
        "lb": "pound",
        "lbs": "pound",
        "oz": "ounce",
    },
}
_ENDINGS = {
    "n't": ("not",),
    "'m": ("am",),
    "'re": ("are",),
    "'ve": ("have",),
    "'ll": ("will",),
    "'d": ("would", "had"),
}
_CONTRACTED = regex.compile(r"(.+?)(n't|'(?:m|re|ve|ll|d|s))")
_NEVER_POSSESSIVE = ("it", "he", "she", "that", "there", "here", "what", "who", "where", "when", "why", "how")
_FOREIGN_LETTER = regex.compile(r"(?V1)[\p{L}--[a-zA-Z\p{Lm}]]")
_NO_VOWEL = regex.compile(r"[b-df-hj-np-tv-xz]{2,5}")


def word_readings(word: str, *, is_after_number: bool = False, is_in_capitals: bool = False) -> list[str]:
    """Of a lower-case word, the likeliest first. A filler is nothing."""
    spelt_out = [" ".join(word)] if is_in_capitals or _NO_VOWEL.fullmatch(word) else []
    if is_after_number and word in _UNITS:
        return [f"{_UNITS[word]}s", _UNITS[word], word, *spelt_out]
    if word in FILLERS:
        return [""]
    if word in _WORDS:
        return [*_WORDS[word], *spelt_out]
    if not (parts := _CONTRACTED.fullmatch(word)):
        return [_american().get(word, word).replace("'", ""), *spelt_out]
    stem = word_readings(parts[1])[0]
    if parts[2] != "'s":
        return [f"{stem} {ending}" for ending in _ENDINGS[parts[2]]]
    verbs = [f"{stem} is", f"{stem} has"]
    return verbs if stem in _NEVER_POSSESSIVE else [_american().get(f"{parts[1]}s", f"{stem}s"), *verbs]


@cache
def _american() -> dict[str, str]:
    from whisper_normalizer.english import EnglishSpellingNormalizer

    return {british: own for british, own in EnglishSpellingNormalizer().mapping.items() if own.isalpha()}


def is_foreign(words: Sequence[str]) -> bool:
    """By letters that English lacks. An accent or two, as in a name or "café", is still English."""
    odd = [word for word in words if _FOREIGN_LETTER.search(word)]
    bare = unicodedata.normalize("NFKD", "".join(odd))
    return bool(_FOREIGN_LETTER.search(bare)) or len(odd) > max(1, len(words) / 4)
