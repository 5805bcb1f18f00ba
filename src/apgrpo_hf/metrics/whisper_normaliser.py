"""Whisper's normaliser, which published figures use. It merges numbers, and deletes any text in brackets."""

import unicodedata
from collections.abc import Callable
from functools import cache

import regex


@cache
def _whisper_english() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
    from whisper_normalizer.english import EnglishSpellingNormalizer

    # transformers has Whisper's rules but leaves the spelling table to each checkpoint;
    # whisper-normalizer has the table but adds rules of its own.
    return EnglishTextNormalizer(EnglishSpellingNormalizer().mapping)


def by_whisper(text: str, language: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    # A space behind punctuation that lacks one, but not between digits: 1,000 and 3.5 are single numbers.
    text = regex.sub(r"[,.;:!?](?=\S)(?!(?<=\d.)\d)", r"\g<0> ", text)
    if language == "en":
        text = _whisper_english()(text)
    else:
        text = regex.sub(r"\[[^\]]*\]|<[^>]*>|\([^)]*\)|[\p{P}\p{S}]", " ", text.lower())
    # Whisper's rules leave the last full stop of "well..." standing as a word.
    return " ".join(word for word in regex.sub(r"\p{Han}", r" \g<0> ", text).split() if word.strip("."))
