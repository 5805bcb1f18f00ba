"""Tells a transcript that has got stuck, with no reference."""

import regex

from apgrpo_hf.text.placeholder import without_placeholders

# People repeat a word or a phrase, most of all with disordered speech, but seldom five times running.
_REPEATED_PHRASE = regex.compile(r"(?<!\S)((?:\S+ ){1,12}?)\1{4}")


def is_looping(text: str) -> bool:
    words = regex.findall(r"(?V1)\p{Han}|[[\w']--\p{Han}]+", without_placeholders(text).lower())
    return _REPEATED_PHRASE.search(" ".join(words) + " ") is not None
