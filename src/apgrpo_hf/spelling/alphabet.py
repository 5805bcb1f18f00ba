"""The units of a CTC model that writes letters or phones."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from apgrpo_hf.spelling import espeak
from apgrpo_hf.spelling.speller import LONGEST_HOLD_SECONDS, Sounds, Speller, with_unknown
from apgrpo_hf.spelling.words import UNVOICEABLE

# espeak reads a word alone in its strong form. Within a sentence, this one of its phones may be that one.
_WEAK_FORMS = {"a": ("eɪ", "ɐ"), "an": ("æ", "ɐ"), "to": ("uː", "ə"), "the": ("ə", "ɪ")}
# One release of espeak writes the first where another wrote the second, and a model may have learnt both.
_TWINS = (("ɔːɹ", "oːɹ"), ("ɔː", "oː"))


@dataclass
class Alphabet(Speller):
    units: list[str]
    blank: int
    delimiter: int | None
    phonemes: bool
    language: str
    _spellings: dict[str, list[int]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def alphabet(self) -> Alphabet:
        return self

    @cached_property
    def pieces(self) -> list[str]:
        return [
            " " if index == self.delimiter else unit if self._is_sound(index) else ""
            for index, unit in enumerate(self.units)
        ]

    def _is_sound(self, index: int) -> bool:
        unit = self.units[index]
        return index not in (self.blank, self.delimiter) and bool(unit.strip()) and unit[0] not in "<["

    @cached_property
    def sounds(self) -> dict[str, int]:
        """The units that stand for speech, with their columns."""
        return {
            unit if self.phonemes else unit.lower(): index
            for index, unit in enumerate(self.units)
            if self._is_sound(index)
        }

    def spell(self, word: str) -> list[int]:
        """The units of one of `spoken_words`: always at least one."""
        if word not in self._spellings:
            voiceable = self.phonemes and UNVOICEABLE not in word
            symbols = espeak.phones(word, self.language) if voiceable else list(word)
            units = [unit for symbol in symbols for unit in self._units_of(symbol)]
            self._spellings[word] = units or [self.unknown]
        return self._spellings[word]

    @cached_property
    def alternatives(self) -> list[tuple[int, int]]:
        """Pairs of units of which either will do. Each pair is one more unit, numbered on from `unknown`."""
        pairs = (*_WEAK_FORMS.values(), *_TWINS) if self.phonemes and self.language == "en" else ()
        return [
            (self.sounds[one], self.sounds[other])
            for one, other in pairs
            if {one, other} <= self.sounds.keys()
        ]

    def accepted(self, word: str) -> list[int]:
        """As `spell`, but with one of the `alternatives` wherever two sounds are right."""
        if not self.alternatives:
            return self.spell(word)
        either: dict[int, int] = {}
        for index, pair in enumerate(self.alternatives, self.unknown + 1):
            names = tuple(self.units[unit] for unit in pair)
            if names in _TWINS or names == _WEAK_FORMS.get(word):
                either |= dict.fromkeys(pair, index)
        return [either.get(unit, unit) for unit in self.spell(word)]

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
        """Each word's units, then the delimiter if the model has one."""
        end = [] if self.delimiter is None else [self.delimiter]
        return np.array([unit for word in words for unit in self.accepted(word) + end], dtype=np.int64)

    def text(self, labels: Sequence[int]) -> str:
        return "".join(self.pieces[label] for label in labels)

    def pack(self, log_probs: np.ndarray) -> np.ndarray:
        return log_probs.astype(np.float16)

    def emissions(self, ppg: np.ndarray) -> np.ndarray:
        emissions = with_unknown(ppg)
        either = [np.logaddexp(emissions[:, one], emissions[:, other]) for one, other in self.alternatives]
        return np.column_stack([emissions, *either]) if either else emissions

    def hear(self, ppg: np.ndarray, seconds: float) -> Sounds:
        ppg, frame_seconds = np.asarray(ppg, np.float32), seconds / len(ppg)
        best = ppg.argmax(axis=1)
        frames = np.flatnonzero(np.isin(best, list(self.sounds.values())))
        longest = max(1, round(LONGEST_HOLD_SECONDS / frame_seconds))
        holds = np.minimum(np.diff(frames, append=len(ppg)), longest)
        is_new = np.diff(best, prepend=-1)[frames] != 0
        return Sounds(ppg[frames], (frames + 0.5) * frame_seconds, holds, is_new, frame_seconds)
