"""The Speech Accessibility Project challenge's WER, which does not punish leaving out a disfluency."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics.normaliser import paired_words
from apgrpo_hf.metrics.word_errors import WordErrors
from apgrpo_hf.text.placeholder import UNKNOWN_WORD

# The weights of sclite, with which the challenge aligns.
_SUBSTITUTION, _GAP = 4, 3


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
        both = [
            paired_words(reference, prediction, language, normaliser, None, _as_aligned) for reference in pair
        ]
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


def _as_aligned(said: list[str], written: list[str]) -> list[str]:
    """An unknown word is aligned like any other, and only then becomes what it met, or nothing.

    That can cost more than the best alignment would. Ties fall as they do in sclite.
    """
    if UNKNOWN_WORD not in said:
        return said
    row: list[tuple[int, tuple[str, ...]]] = [(_GAP * count, ()) for count in range(len(written) + 1)]
    for word in said:
        own = () if word == UNKNOWN_WORD else (word,)
        above, row = row, [(row[0][0] + _GAP, row[0][1] + own)]
        for index, other in enumerate(written):
            met = (above[index][0] + _SUBSTITUTION * (word != other), above[index][1] + (own or (other,)))
            inserted = (row[-1][0] + _GAP, row[-1][1])
            deleted = (above[index + 1][0] + _GAP, above[index + 1][1] + own)
            row.append(min(met, inserted, deleted, key=lambda cell: cell[0]))
    return list(row[-1][1])
