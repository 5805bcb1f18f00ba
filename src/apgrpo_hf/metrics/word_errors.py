"""Word error rate, pooled and capped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics.normaliser import count_reference_words, paired_words
from apgrpo_hf.text.placeholder import PLACEHOLDER


@dataclass(frozen=True)
class WordErrors:
    """Errors and reference words, one count a clip."""

    errors: np.ndarray
    words: np.ndarray

    @property
    def capped_errors(self) -> np.ndarray:
        return np.minimum(self.errors, self.words)

    @property
    def by_clip(self) -> np.ndarray:
        return self.errors / np.maximum(self.words, 1)

    @property
    def wer(self) -> float:
        return float(self.errors.sum() / max(self.words.sum(), 1))

    @property
    def capped_wer(self) -> float:
        """WER with no clip counted as worse than wholly wrong, so that one loop cannot decide it."""
        return float(self.capped_errors.sum() / max(self.words.sum(), 1))


def count_word_errors(
    references: Sequence[str],
    predictions: Sequence[str],
    language: str = "en",
    *,
    normaliser: str = "spoken",
    charge_gaps: bool = False,
) -> WordErrors:
    """With `charge_gaps`, as in rewards, a placeholder is a wrong word. Otherwise it is no word."""
    errors, words = [], []
    for reference, prediction in zip(references, predictions, strict=True):
        pair = paired_words(reference, prediction, language, normaliser, PLACEHOLDER if charge_gaps else None)
        errors.append(Levenshtein.distance(*pair))
        words.append(count_reference_words(reference, language, normaliser))
    return WordErrors(np.array(errors, dtype=np.int64), np.array(words, dtype=np.int64))
