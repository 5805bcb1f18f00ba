"""Grapheme-to-phoneme conversion with espeak-ng, which needs no system install."""

from functools import cache
from typing import Any

from apgrpo_hf.errors import InputError

# Whisper's language codes that espeak spells differently.
_VOICES = {"en": "en-us", "fr": "fr-fr", "no": "nb"}


@cache
def backend(language: str) -> Any:
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    voice = _VOICES.get(language, language)
    if not EspeakBackend.is_supported_language(voice):
        raise InputError(f"espeak cannot turn the language {language!r} into phonemes.")
    return EspeakBackend(voice, language_switch="remove-flags")


def phones(word: str, language: str) -> list[str]:
    converter = backend(language)
    from phonemizer.separator import Separator

    return " ".join(converter.phonemize([word], Separator(phone=" ", word="\t"), strip=True)).split()
