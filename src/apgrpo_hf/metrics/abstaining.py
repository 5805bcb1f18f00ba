"""Puts placeholders into a finished transcript: where the model was unsure, or where it was wrong."""

from collections.abc import Callable, Sequence

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.metrics.normaliser import join_characters, normalise
from apgrpo_hf.metrics.ras import ALPHA, count_ras
from apgrpo_hf.text.placeholder import PLACEHOLDER, without_placeholders

ScoredWords = Sequence[tuple[str, float]]
# Above 1, every word goes, which is the best that can be done with a model that is mostly wrong.
THRESHOLDS = np.arange(52) / 50
_WORD = regex.compile(r"\s*(?:\p{Han}|[^\s\p{Han}]+)")


def below_threshold(words: ScoredWords, threshold: float) -> str:
    return join_characters(
        " ".join(PLACEHOLDER if probability < threshold else word for word, probability in words)
    )


def best_threshold(
    transcripts: Sequence[ScoredWords], references: Sequence[str], language: str, alpha: float = ALPHA
) -> float:
    """The lowest of those that give these clips their highest RAS."""

    def score(threshold: float) -> float:
        texts = [below_threshold(words, threshold) for words in transcripts]
        return count_ras(references, texts, language, alpha).pooled()["ras"]

    return float(max(THRESHOLDS, key=score))


def where_wrong(
    text: str, reference: str, language: str, length: Callable[[str], int] = lambda stretch: 1
) -> str:
    """`text` with `length(stretch)` placeholders for each stretch that is wrong or missing."""
    words = _WORD.findall(without_placeholders(text).strip())
    said, written = normalise(reference, language).split(), normalise("".join(words), language).split()
    is_wrong, missing = _differences(written, said)

    def gap(stretch: str) -> str:
        return f" {PLACEHOLDER}" * length(stretch) + " "

    parts = []
    for phrase, start, end in _phrases(words, written, language):
        if is_wrong[start:end].any() or any(start < place < end for place in missing):
            parts.append(gap(phrase))
        elif start in missing and start < end and not is_wrong[start - 1 : start].any():
            parts += [gap(missing[start]), phrase]
        else:
            parts.append(phrase)
    if len(written) in missing and not is_wrong[-1:].any():
        parts.append(gap(missing[len(written)]))
    return " ".join("".join(parts).split())


def missed_words(text: str, reference: str, language: str) -> list[tuple[str, bool]]:
    """The reference's words as typed, each with whether `text` has it wrong or lacks it."""
    words = _WORD.findall(reference.strip())
    said, written = (normalise(without_placeholders(each), language).split() for each in (reference, text))
    is_missed, _ = _differences(said, written)
    return [(word, bool(is_missed[start:end].any())) for word, start, end in _phrases(words, said, language)]


def _differences(own: list[str], other: list[str]) -> tuple[np.ndarray, dict[int, str]]:
    """Which of `own`'s words `other` changes or lacks, and what it adds, by the place in `own`."""
    differs, added = np.zeros(len(own), bool), {}
    for edit in Levenshtein.opcodes(own, other):
        differs[edit.src_start : edit.src_end] = edit.tag != "equal"
        if edit.tag == "insert":
            added[edit.src_start] = " ".join(other[edit.dest_start : edit.dest_end])
    return differs, added


def _phrases(words: list[str], written: list[str], language: str) -> list[tuple[str, int, int]]:
    """The words as typed, each with its range in `written`. Those that the normaliser joins stay together."""
    phrases, first, start = [], 0, 0
    for last in range(1, len(words) + 1):
        own = normalise("".join(words[first:last]), language).split()
        end = len(written) if last == len(words) else start + len(own)
        if last == len(words) or own == written[start:end]:
            phrases.append(("".join(words[first:last]), start, end))
            first, start = last, end
    return phrases
