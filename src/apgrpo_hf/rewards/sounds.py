"""Turns a PPG and a text into the two sides of a Soft-DTW."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apgrpo_hf.rewards.durations import Durations
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.places import place_of
from apgrpo_hf.spelling.speller import Sounds, Speller

SAME_PLACE, OTHER_PLACE = 0.4, 0.1
_TINY = 1e-8


@dataclass(frozen=True)
class SoundModel:
    speller: Speller
    confusion: np.ndarray
    """C(q, k): how far hearing k counts as q. A row for each unit, and one for `alphabet.unknown`."""
    durations: Durations | None
    """Without them, a sound is one step of the path, and the blanks after it are dropped."""

    @cached_property
    def mismatch(self) -> float:
        """The cost of a sound that nothing in a frame resembles."""
        return -math.log(self.confusion[-1].max() + _TINY)

    def frames(self, sounds: Sounds) -> np.ndarray:
        """For each step of the sound's side, which of `sounds` it is."""
        order = np.arange(len(sounds.holds))
        return order if self.durations is None else np.repeat(order, sounds.holds)

    def frame_costs(self, ppg: np.ndarray) -> np.ndarray:
        """−log of the smoothed posteriors, frames by units."""
        either = [np.maximum(*self.confusion[list(pair)]) for pair in self.speller.alphabet.alternatives]
        return -np.log(np.exp(ppg) @ np.vstack([self.confusion, *either]).T + _TINY)

    def steps(self, speaker: str | None, step_seconds: float) -> np.ndarray:
        """How many steps of a path each unit takes."""
        alphabet = self.speller.alphabet
        steps = np.ones(alphabet.unknown + 1, np.int64)
        if self.durations is not None:
            steps = np.maximum(np.round(self.durations.of(speaker) / step_seconds), 1).astype(np.int64)
        return np.append(steps, steps[[first for first, _ in alphabet.alternatives]])

    def path(self, words: Sequence[str], steps: np.ndarray) -> np.ndarray:
        units = np.array(
            [unit for word in words for unit in self.speller.alphabet.accepted(word)], dtype=np.int64
        )
        return np.repeat(units, steps[units])


def confusion_by_place(alphabet: Alphabet, in_use: np.ndarray) -> np.ndarray:
    """`in_use` marks the units that the speech has."""
    columns = np.array(list(alphabet.sounds.values()))
    places = [place_of(unit, phoneme=alphabet.phonemes) for unit in alphabet.sounds]
    weights = np.array([[SAME_PLACE if p and p == q else OTHER_PLACE for q in places] for p in places])
    np.fill_diagonal(weights, 1.0)
    # Each unit that is never heard would flatten every row for nothing.
    counted = (in_use[columns] if in_use[columns].any() else True) | np.eye(len(columns), dtype=bool)
    totals = (weights * counted).sum(axis=1, keepdims=True)

    confusion = np.zeros((alphabet.unknown + 1, alphabet.unknown), np.float32)
    confusion[np.ix_(columns, columns)] = weights / totals
    confusion[alphabet.unknown, columns] = OTHER_PLACE / totals.max()
    return confusion


def no_confusion(alphabet: Alphabet) -> np.ndarray:
    return np.eye(alphabet.unknown + 1, alphabet.unknown, dtype=np.float32)
