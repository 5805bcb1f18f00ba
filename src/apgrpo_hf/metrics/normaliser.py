"""Turns a text into the words that were spoken, for every count of word errors.

A numeral or a contraction may stand for several things that could have been said. Alone, a text takes the
likeliest. Beside another, each takes the one that brings them closest, so that writing is never an error.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import regex

from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.pairing import Choices, closest, flat, without_unknown_words
from apgrpo_hf.metrics.whisper_normaliser import by_whisper
from apgrpo_hf.text.english import SIGNS, word_readings
from apgrpo_hf.text.folding import lower, tidy
from apgrpo_hf.text.numerals import NUMERAL, PLAIN_NUMERAL, readings
from apgrpo_hf.text.placeholder import UNKNOWN_WORD, between_placeholders
from apgrpo_hf.text.tags import without_tags

NORMALISERS = ("spoken", "whisper")

# These scripts have no spaces between words, and are scored by character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
_CHARACTERS_OR_WORD = regex.compile(rf"(?={_UNSPACED})\p{{L}}\p{{M}}*|(?:(?!{_UNSPACED})\S)+")
_SPACE_BETWEEN_CHARACTERS = regex.compile(rf"(?<={_UNSPACED}\p{{P}}?) (?={_UNSPACED})")
_NOTE = regex.compile(rf"({UNKNOWN_WORD}|\[[^\[\]]*\])")
_IN_ANGLES = regex.compile(
    r"<(\p{L}[^<>]*\p{L})>|(?<![0-9] ?)(?:#+|[<>]{2,}|(?<=\S)[<>]|[<>](?=\S))(?! ?[0-9])"
)
_WORD = r"(?P<word>[\p{L}\p{M}]+(?:['\u200c][\p{L}\p{M}]+)*)"
_ENGLISH_TOKEN = regex.compile(
    rf"(?P<numeral>{NUMERAL})|{_WORD}|(?P<sign>[{regex.escape(''.join(SIGNS))}])|(?P<dash>(?<=[0-9])[-–](?=[0-9]))",
    regex.VERBOSE | regex.IGNORECASE,
)
_OTHER_TOKEN = regex.compile(rf"(?P<numeral>{PLAIN_NUMERAL})|{_WORD}|(?P<sign>[<>%+=])")
_PLAIN_LETTERS = str.maketrans({"œ": "oe", "æ": "ae", "ø": "o", "ł": "l", "\u200c": ""})


def join_characters(text: str) -> str:
    """Chinese, Japanese or Thai as it is written, without spaces between its characters."""
    return _SPACE_BETWEEN_CHARACTERS.sub("", text)


@lru_cache(maxsize=16_384)
def normalise(text: str, language: str = "en", *, normaliser: str = "spoken") -> str:
    """The likeliest spoken words, in lower case. `whisper` names Whisper's own normaliser."""
    if normaliser == "whisper":
        return by_whisper(text, language)
    if normaliser not in NORMALISERS:
        raise InputError(f"The normaliser is {' or '.join(NORMALISERS)}, not {normaliser!r}.")
    return " ".join(flat(choices[0] for choices in _choices(text, language)))


def count_reference_words(reference: str, language: str, normaliser: str = "spoken") -> int:
    """Whatever it is compared with, so that every system's errors are divided by the same number."""
    if normaliser != "spoken":
        return len(normalise(reference, language, normaliser=normaliser).split())
    return sum(
        len(choices[0])
        for choices in _reference_choices(reference, language)
        if choices[0] != (UNKNOWN_WORD,)
    )


def paired_words(
    reference: str,
    prediction: str,
    language: str = "en",
    normaliser: str = "spoken",
    gap: str | None = None,
    resolve_unknown: Callable[[list[str], list[str]], list[str]] = without_unknown_words,
) -> tuple[list[str], list[str]]:
    """What was said and what was written. A run of placeholders in the prediction becomes the word `gap`."""
    stretches = between_placeholders(prediction)
    marker: list[Choices] = [((gap,),)] if gap else []

    def read(text: str) -> Iterable[Choices]:
        if normaliser == "spoken":
            return _choices(text, language)
        return [(tuple(normalise(text, language, normaliser=normaliser).split()),)]

    given = _reference_choices(reference, language) if normaliser == "spoken" else read(reference)
    marked = [choices for stretch in stretches for choices in (*marker, *read(stretch))][len(marker) :]
    said, written = closest(list(given), marked)
    return resolve_unknown(said, written), written


def _reference_choices(reference: str, language: str) -> Iterator[Choices]:
    """A transcriber's note in square brackets need not be written."""
    for index, part in enumerate(_NOTE.split(reference)):
        if index % 2 == 0:
            yield from _choices(part, language)
        else:
            yield ((part,),) if part == UNKNOWN_WORD else ((), tuple(normalise(part, language).split()))


@lru_cache(maxsize=16_384)
def _choices(text: str, language: str) -> tuple[Choices, ...]:
    text = _IN_ANGLES.sub(r" \1 ", without_tags(tidy(" ".join(between_placeholders(text)))))
    found = _english_choices(text) if language == "en" else _other_choices(text, language)
    return tuple(tuple(tuple(_CHARACTERS_OR_WORD.findall(each)) for each in choices) for choices in found)


def _english_choices(text: str) -> Iterator[Iterable[str]]:
    has_lower_case, is_after_number = text != text.upper(), False
    for token in _ENGLISH_TOKEN.finditer(text):
        if token["numeral"]:
            yield map(" ".join, readings(token[0].lower(), "en"))
        elif token["word"]:
            word = token[0] if token[0].isascii() else _without_accents(token[0])
            is_in_capitals = has_lower_case and word.isupper() and word.isalpha() and len(word) <= 5
            yield word_readings(word.lower(), is_after_number=is_after_number, is_in_capitals=is_in_capitals)
        else:
            yield SIGNS[token[0]] if token["sign"] else ("", "to")
        is_after_number = bool(token["numeral"])


def _without_accents(word: str) -> str:
    plain = regex.sub(r"(?<=\p{Latin})\p{Mn}+", "", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", plain).translate(_PLAIN_LETTERS)


def _other_choices(text: str, language: str) -> Iterator[Iterable[str]]:
    for token in _OTHER_TOKEN.finditer(lower(text, language)):
        if token["numeral"]:
            spoken = [" ".join(each).casefold() for each in readings(token[0], language)]
            yield spoken or [token[0]]
        else:
            word = token[0].casefold().replace("'", " ").replace("ё", "е")
            yield dict.fromkeys((word.replace("\u200c", ""), word.replace("\u200c", " ")))
