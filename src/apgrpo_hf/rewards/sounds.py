"""What it costs to hear each unit in each frame, and how long units last."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.places import place_of

SAME_PLACE, OTHER_PLACE = 0.4, 0.1
_TINY = 1e-8


@dataclass(frozen=True)
class SoundModel:
    alphabet: Alphabet
    confusion: np.ndarray
    """C(q, k): how far hearing k counts as q. The last row is for `alphabet.unknown`."""
    durations: np.ndarray
    """Sounded frames for each unit."""

    @classmethod
    def fit(cls, alphabet: Alphabet, ppgs: Iterable[np.ndarray]) -> "SoundModel":
        """Take durations, and the units that this language uses, from the CTC model's own best paths."""
        frames, runs = np.zeros((2, alphabet.unknown + 1))
        for ppg in ppgs:
            best = ppg.argmax(axis=1)
            frames += np.bincount(best, minlength=len(frames))
            runs += np.bincount(best[np.diff(best, prepend=-1) != 0], minlength=len(runs))
        durations = np.maximum(np.round(frames / np.maximum(runs, 1)), 1).astype(np.int64)
        return cls(alphabet, _confusion(alphabet, in_use=frames > 0), durations)

    def is_sounded(self, ppg: np.ndarray) -> np.ndarray:
        """Most CTC frames are blank. Left in, they make Soft-DTW measure a text's length, not its sound."""
        return np.isin(ppg.argmax(axis=1), list(self.alphabet.sounds.values()))

    def frame_costs(self, ppg: np.ndarray) -> np.ndarray:
        """−log of the smoothed posteriors, frames by units."""
        return -np.log(np.exp(ppg) @ self.confusion.T + _TINY)

    def path(self, words: Sequence[str]) -> np.ndarray:
        units = np.array([unit for word in words for unit in self.alphabet.spell(word)], dtype=np.int64)
        return np.repeat(units, self.durations[units])


def _confusion(alphabet: Alphabet, in_use: np.ndarray) -> np.ndarray:
    columns = np.array(list(alphabet.sounds.values()))
    places = [place_of(unit, phoneme=alphabet.phonemes) for unit in alphabet.sounds]
    weights = np.array([[SAME_PLACE if p and p == q else OTHER_PLACE for q in places] for p in places])
    np.fill_diagonal(weights, 1.0)
    # Normalised over a multilingual model's hundreds of phones, every row would be nearly flat.
    counted = (in_use[columns] if in_use[columns].any() else True) | np.eye(len(columns), dtype=bool)
    totals = (weights * counted).sum(axis=1, keepdims=True)

    confusion = np.zeros((alphabet.unknown + 1, alphabet.unknown), np.float32)
    confusion[np.ix_(columns, columns)] = weights / totals
    confusion[alphabet.unknown, columns] = OTHER_PLACE / totals.max()
    return confusion
