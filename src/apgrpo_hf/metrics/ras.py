"""RAS (Huang et al., 2026): the share of words that a transcript gets right, less what its errors cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apgrpo_hf.kernels.abstention import WILDCARD, wildcard_alignment
from apgrpo_hf.metrics.normaliser import paired_words
from apgrpo_hf.text.placeholder import PLACEHOLDER

ALPHA = 0.5064


@dataclass(frozen=True)
class RasCounts:
    """One value a clip."""

    matches: np.ndarray
    costs: np.ndarray
    words: np.ndarray

    @property
    def gains(self) -> np.ndarray:
        return self.matches - self.costs

    @property
    def by_clip(self) -> np.ndarray:
        return self.gains / np.maximum(self.words, 1)

    def pooled(self) -> dict[str, float]:
        size = max(int(self.words.sum()), 1)
        usefulness, cost = float(self.matches.sum()) / size, float(self.costs.sum()) / size
        return {"ras": usefulness - cost, "usefulness": usefulness, "cost": cost}


def scored_words(
    reference: str, text: str, language: str = "en", normaliser: str = "spoken"
) -> tuple[list[str], list[str]]:
    """The words of both, with one placeholder for each run of them in `text`."""
    said, written = paired_words(reference, text, language, normaliser, PLACEHOLDER)
    return said, [
        word
        for index, word in enumerate(written)
        if not (index and word == written[index - 1] == PLACEHOLDER)
    ]


def count_ras(
    references: Sequence[str],
    predictions: Sequence[str],
    language: str = "en",
    alpha: float = ALPHA,
    *,
    normaliser: str = "spoken",
) -> RasCounts:
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}.")
    counts = []
    for reference, prediction in zip(references, predictions, strict=True):
        said, written = scored_words(reference, prediction, language, normaliser)
        ids = {word: index for index, word in enumerate(said + written)} | {PLACEHOLDER: WILDCARD}
        sides = (np.array([ids[word] for word in words], np.int64) for words in (said, written))
        cost, matches = wildcard_alignment(*sides, float(alpha))
        counts.append((matches, cost, len(said)))
    return RasCounts(*np.array(counts, float).reshape(-1, 3).T)


def ras(
    predictions: Sequence[str],
    references: Sequence[str],
    alpha: float = ALPHA,
    language: str = "en",
    normaliser: str = "spoken",
) -> dict[str, float]:
    """`ras`, `usefulness` and `cost`, pooled over clips."""
    if isinstance(predictions, str) or isinstance(references, str) or len(predictions) != len(references):
        raise ValueError("Give two lists of texts, with one prediction for each reference.")
    return count_ras(references, predictions, language, alpha, normaliser=normaliser).pooled()
