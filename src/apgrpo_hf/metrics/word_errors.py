"""Word error rate, pooled and capped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics.normaliser import normalise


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
    keep_bracketed: bool = False,
) -> WordErrors:
    errors, words = [], []
    for texts in zip(references, predictions, strict=True):
        reference, prediction = (
            normalise(text, language, keep_bracketed=keep_bracketed).split() for text in texts
        )
        errors.append(Levenshtein.distance(reference, prediction))
        words.append(len(reference))
    return WordErrors(np.array(errors, dtype=np.int64), np.array(words, dtype=np.int64))
