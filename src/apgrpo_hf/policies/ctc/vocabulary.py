"""A CTC checkpoint's output units: what kind they are, and the way between them and text."""

import json
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from transformers import AutoFeatureExtractor, AutoTokenizer

from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.subwords import Subwords
from apgrpo_hf.spelling.words import voiceable_words, without_notes

# Any phoneme inventory has some of these; an alphabet has one or two at most.
_IPA_ONLY = set("əɪʊʃʒɹɾɔɛɑʌθðŋɡ")
_WRITTEN_IN_PLAIN_LATIN = ("en", "id", "la", "ms", "sn", "so", "sw", "tl")
_ENGLISH_MODELS = ("960h", "librispeech", "ls960", "parakeet")


@dataclass
class CTCProcessor:
    """Not the checkpoint's own processor, which may bring a language model and need its packages."""

    feature_extractor: Any
    tokenizer: Any

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> CTCProcessor:
        # A phoneme tokenizer would otherwise look for a system espeak.
        return cls(checkpoint.load(AutoFeatureExtractor), checkpoint.load(AutoTokenizer, do_phonemize=False))

    def save_pretrained(self, folder: Path) -> None:
        self.feature_extractor.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def read_speller(tokenizer: Any, config: dict[str, Any], language: str) -> Speller:
    size = config["vocab_size"]
    names = {index: unit for unit, index in tokenizer.get_vocab().items()}
    units = [names.get(index, "<unused>") for index in range(size)]
    # transformers trains the padding token as the blank, unless the model names another.
    if (blank := config.get("blank_token_id", tokenizer.pad_token_id)) is None or blank >= size:
        raise InputError(f"{tokenizer.name_or_path} is not a trained CTC model: it has no blank.")
    if hasattr(tokenizer, "backend_tokenizer"):
        stored = json.loads(tokenizer.backend_tokenizer.to_str())
        # The words that it gets are plain already, and the normaliser's table is most of the file.
        slim = stored | {"normalizer": None, "post_processor": None, "padding": None, "truncation": None}
        return Subwords(units, blank, language, json.dumps(slim, ensure_ascii=False, separators=(",", ":")))
    phonemes = len(_IPA_ONLY.intersection(units)) >= 5
    # A phoneme model may list a word delimiter that it was never taught to write.
    given = tokenizer.init_kwargs.get("word_delimiter_token")
    separators = (str(given), "|", " ") if not phonemes or given else ()
    delimiter = next((units.index(unit) for unit in separators if unit in units), None)
    return Alphabet(units, blank, delimiter, phonemes, language)


def require_letters(speller: Speller, name: str, remedy: str) -> None:
    """Refuse a model that cannot spell the speller's language."""
    letters = set(speller.alphabet.sounds)
    if sum(len(letter) > 1 for letter in letters) > len(letters) / 4:
        raise InputError(f"{name} must write letters, sub-words or IPA phonemes, and does not.")
    is_plain_latin = {letter for letter in letters if letter.isalpha()} <= set(ascii_lowercase)
    if speller.language == "en":
        is_covered = set(ascii_lowercase) <= letters
    else:
        is_english = any(mark in name.lower() for mark in _ENGLISH_MODELS)
        is_covered = not is_plain_latin or (speller.language in _WRITTEN_IN_PLAIN_LATIN and not is_english)
    if not is_covered:
        raise InputError(f"{name} does not cover the language {speller.language!r}. {remedy}")


class Vocabulary:
    """Of a model that writes words, in letters or in sub-words."""

    def __init__(self, tokenizer: Any, config: dict[str, Any], language: str) -> None:
        self.speller, self._tokenizer = read_speller(tokenizer, config, language), tokenizer
        self.blank, self.pieces = self.speller.blank, self.speller.pieces
        written = "".join(self.pieces)
        self._is_cased = written.lower() != written != written.upper()
        self._lowers = getattr(tokenizer, "do_lower_case", False)

    def decode(self, labels: list[int]) -> str:
        text = " ".join(self.speller.text(labels).split())
        return text.lower() if self._lowers else text

    def encode(self, text: str) -> list[int]:
        """As the model would write it: most have one case, and no digits or punctuation.

        What it has no unit for becomes `speller.unknown`.
        """
        text = " ".join(without_notes(text).split())
        if self._is_cased:
            typed = self._tokenizer.encode(text, add_special_tokens=False)
            if max(typed, default=0) < len(self.pieces) and self.decode(typed) == text:
                return typed
        labels = self.speller.labels(voiceable_words(text, self.speller.language)).tolist()
        # As in transformers' own tokenizers, the last word has no delimiter after it.
        return labels[:-1] if self.speller.delimiter is not None else labels
