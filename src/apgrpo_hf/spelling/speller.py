"""What the rest asks of a CTC model's units, be they letters, phones or sub-words."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from apgrpo_hf.spelling.alphabet import Alphabet

# The log-probability, in any frame, of a sound that the model has no unit for.
UNKNOWN_LOG_PROB = -15.0
# A CTC model marks a sound's start and then writes blanks. Past this, the blanks are a pause.
LONGEST_HOLD_SECONDS = 0.2


class Sounds(NamedTuple):
    """The letters or phones that a PPG hears, in order and without its blanks."""

    log_probs: np.ndarray
    """(sounds, units of the alphabet)."""
    times: np.ndarray
    """In seconds."""
    holds: np.ndarray
    """How many steps each lasts, with the blanks after it."""
    is_new: np.ndarray
    """False where a sound only goes on from the frame before."""
    step_seconds: float


class Speller(ABC):
    """`units[i]` names the model's output i. One more index, `unknown`, stands for what has no unit."""

    units: list[str]
    blank: int
    delimiter: int | None
    language: str

    @property
    def unknown(self) -> int:
        return len(self.units)

    @property
    @abstractmethod
    def alphabet(self) -> Alphabet:
        """The letters or phones in which `hear` answers, and so in which spans are judged."""

    @property
    @abstractmethod
    def pieces(self) -> list[str]:
        """Each unit's text, with a space before one that starts a word. Empty for the blank and its like."""

    @abstractmethod
    def labels(self, words: Sequence[str]) -> np.ndarray:
        """The CTC target for `spoken_words`: at least one label for each."""

    @abstractmethod
    def text(self, labels: Sequence[int]) -> str: ...

    @abstractmethod
    def pack(self, log_probs: np.ndarray) -> np.ndarray:
        """The PPG to store for the model's (frames, units) log-posteriors."""

    @abstractmethod
    def emissions(self, ppg: np.ndarray) -> np.ndarray:
        """A stored PPG as log-posteriors, with a column for every label: the units, then `unknown`."""

    @abstractmethod
    def hear(self, ppg: np.ndarray, seconds: float) -> Sounds: ...


def with_unknown(log_probs: np.ndarray) -> np.ndarray:
    return np.pad(np.asarray(log_probs, np.float32), ((0, 0), (0, 1)), constant_values=UNKNOWN_LOG_PROB)
