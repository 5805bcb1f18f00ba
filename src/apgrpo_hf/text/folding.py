"""Removes the differences in writing that make no difference to what is said."""

import unicodedata

import regex

# Direction marks, soft hyphens and joiners, and the vowel marks that Hebrew and Arabic mostly leave out.
_UNSAID = regex.compile(r"(?V1)[[\p{Cf}\u0640\ufe0f\u064b-\u0652]--[\u200b\u200c]]|(?=\p{Mn})[\u0591-\u05c7]")
_SAME = str.maketrans({"’": "'", "‘": "'", "ʼ": "'", "´": "'", "`": "'", "\u200b": " ", "ي": "ی", "ك": "ک"})
_DOTLESS = str.maketrans("Iİ", "ıi")
_FRACTION = regex.compile(r"[¼-¾⅐-⅞]")
_OTHER_DIGIT = regex.compile(r"(?V1)[\p{Nd}--[0-9]]")


def tidy(text: str) -> str:
    """Keeps the case, and the Persian half space (U+200C), which may stand for a space or for none."""
    # Apart, or "1½" would become "11⁄2".
    text = unicodedata.normalize("NFKC", _FRACTION.sub(r" \g<0>", text.translate(_SAME))).translate(_SAME)
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), _UNSAID.sub("", text))


def lower(text: str, language: str) -> str:
    return (text.translate(_DOTLESS) if language in ("tr", "az") else text.replace("İ", "i")).lower()
