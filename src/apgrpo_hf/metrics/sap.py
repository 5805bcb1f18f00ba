"""The Speech Accessibility Project challenge's WER, which does not punish leaving out a disfluency."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics.normaliser import paired_words
from apgrpo_hf.metrics.word_errors import WordErrors


def sap_wer(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str = "en",
    normaliser: str = "spoken",
) -> dict[str, float]:
    """Each clip has two references, with and without disfluencies, and the lower rate counts."""
    errors = words = 0.0
    for prediction, pair in zip(predictions, references, strict=True):
        if isinstance(pair, str) or len(pair) != 2:
            raise ValueError(f"Each clip needs two references, with and without disfluencies, not {pair!r}.")
        # As in the challenge, an unknown word counts among the reference's only if something matched it.
        both = [paired_words(reference, prediction, language, normaliser) for reference in pair]
        counts = WordErrors(
            np.array([Levenshtein.distance(*words) for words in both]),
            np.array([len(said) for said, _ in both]),
        )
        # Against an empty reference the cap forgives everything, so there only silence is right.
        rates = np.where(counts.words, counts.capped_errors / np.maximum(counts.words, 1), np.inf)
        rates[counts.errors == 0] = 0
        best = rates == rates.min()
        errors, words = errors + counts.capped_errors[best].mean(), words + counts.words[best].mean()
    return {"sap_wer": float(errors / words) if words else 0.0}
