"""A CTC model's output units, and how words are spelt in them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from apgrpo_hf.spelling import espeak
from apgrpo_hf.spelling.words import UNVOICEABLE

# The log-probability, in any frame, of a sound that the model has no unit for.
UNKNOWN_LOG_PROB = -15.0


@dataclass
class Alphabet:
    """`units[i]` names column i of a PPG. One more index, `unknown`, stands for what has no unit."""

    units: list[str]
    blank: int
    delimiter: int | None
    phonemes: bool
    language: str
    _spellings: dict[str, list[int]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def unknown(self) -> int:
        return len(self.units)

    @cached_property
    def sounds(self) -> dict[str, int]:
        """The units that stand for speech, with their columns."""
        return {
            unit if self.phonemes else unit.lower(): index
            for index, unit in enumerate(self.units)
            if index not in (self.blank, self.delimiter) and unit.strip() and unit[0] not in "<["
        }

    def spell(self, word: str) -> list[int]:
        """The units of one of `spoken_words`: always at least one."""
        if word not in self._spellings:
            voiceable = self.phonemes and UNVOICEABLE not in word
            symbols = espeak.phones(word, self.language) if voiceable else list(word)
            units = [unit for symbol in symbols for unit in self._units_of(symbol)]
            self._spellings[word] = units or [self.unknown]
        return self._spellings[word]

    def _units_of(self, symbol: str) -> list[int]:
        if symbol in self.sounds:
            return [self.sounds[symbol]]
        # A phone that the model lacks may be a run of phones that it has, and é may be e.
        parts = [part for part in unicodedata.normalize("NFD", symbol) if part not in "'ː"]
        return [
            self.sounds.get(part, self.unknown)
            for part in parts
            if part in self.sounds or not unicodedata.combining(part)
        ]

    def labels(self, words: Sequence[str]) -> np.ndarray:
        """The CTC target for `words`: each one's units, then the delimiter if the model has one."""
        end = [] if self.delimiter is None else [self.delimiter]
        return np.array([unit for word in words for unit in self.spell(word) + end], dtype=np.int64)

    def emissions(self, ppg: np.ndarray) -> np.ndarray:
        """A PPG with the column for `unknown` added."""
        return np.pad(np.asarray(ppg, np.float32), ((0, 0), (0, 1)), constant_values=UNKNOWN_LOG_PROB)
