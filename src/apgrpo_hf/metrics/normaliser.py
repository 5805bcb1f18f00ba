"""The one text normaliser behind every word error count."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex

from apgrpo_hf.text.placeholder import between_placeholders

_HAN = regex.compile(r"\p{Han}")
_BRACKETS = regex.compile(r"[\[\]()<>]")
# Not between digits: 1,000 and 3.5 are single numbers.
_UNSPACED_PUNCTUATION = regex.compile(r"[,.;:!?](?=\S)(?!(?<=\d.)\d)")
_SPACE_BETWEEN_HAN = regex.compile(r"(?<=\p{Han}\p{P}?) (?=\p{Han})")


def join_han(text: str) -> str:
    """Chinese as it is written, without spaces between its characters."""
    return _SPACE_BETWEEN_HAN.sub("", text)


@cache
def _whisper_english() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
    from whisper_normalizer.english import EnglishSpellingNormalizer

    # transformers has Whisper's rules but leaves the spelling table to each checkpoint;
    # whisper-normalizer has the table but adds rules of its own.
    return EnglishTextNormalizer(EnglishSpellingNormalizer().mapping)


@lru_cache(maxsize=16_384)
def normalise(text: str, language: str = "en", *, keep_bracketed: bool = False) -> str:
    """Whisper's normaliser for English; lower case without punctuation for other languages.

    Text in brackets is deleted unless `keep_bracketed`. Rewards keep it, or it would be free to invent.
    """
    if keep_bracketed:
        # A gap must cost as a wrong word does.
        text = " ph ".join(between_placeholders(text))
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    text = _UNSPACED_PUNCTUATION.sub(r"\g<0> ", text)
    if keep_bracketed:
        text = _BRACKETS.sub(" ", text)
    if language == "en":
        text = _whisper_english()(text)
    else:
        text = regex.sub(r"\[[^\]]*\]|<[^>]*>|\([^)]*\)|[\p{P}\p{S}]", " ", text.lower())
    # Chinese has no spaces, and is scored by character.
    text = _HAN.sub(r" \g<0> ", text)
    # Whisper's rules leave the last full stop of "well..." standing as a word.
    return " ".join(word for word in text.split() if word.strip("."))
