"""Chooses a clip's anchors, and finds them in a candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from apgrpo_hf.kernels.matching import best_ordered_matching
from apgrpo_hf.spelling.words import spoken_words
from apgrpo_hf.text.english import is_foreign

CONFIDENCE, SIMILARITY = 0.85, 0.8
MIN_CHARACTERS = 3
GATE_FLOOR = 0.05


class Anchor(NamedTuple):
    word: str
    start: float
    end: float
    confidence: float


class Match(NamedTuple):
    anchor: Anchor
    position: int
    """Among the candidate's spoken words."""


@dataclass(frozen=True)
class AnchorRule:
    language: str
    confidence: float = CONFIDENCE
    similarity: float = SIMILARITY
    published: bool = False
    """Trust the recogniser's confidence alone, and match from left to right, as the paper does.

    On severe speech most such anchors are wrong; and one missing "the" may jump to a later "the",
    which loses every anchor between them.
    """

    def select(self, heard: Sequence[Mapping[str, Any]]) -> list[Anchor]:
        if not self.published and is_another_language(heard, self.language):
            return []
        anchors = []
        for entry in heard:
            if entry["start"] is None or entry["end"] is None or entry["ctc_confidence"] is None:
                continue
            confidence = min(entry["asr_confidence"], entry["ctc_confidence"])
            if (entry["asr_confidence"] if self.published else confidence) < self.confidence:
                continue
            # "well-known" and "25" are several spoken words, which share the time by their lengths.
            words = spoken_words(entry["word"], self.language)
            letters = np.cumsum([0, *map(len, words)])
            times = np.interp(letters, [0, letters[-1]], [entry["start"], entry["end"]]).tolist()
            anchors += [
                Anchor(word, times[index], times[index + 1], confidence)
                for index, word in enumerate(words)
                if len(word) >= MIN_CHARACTERS
            ]
        return anchors

    def match(self, anchors: Sequence[Anchor], words: Sequence[str]) -> list[Match]:
        if not anchors or not words:
            return []
        likeness = cdist(
            [anchor.word for anchor in anchors],
            words,
            scorer=Levenshtein.normalized_similarity,
            dtype=np.float64,
        )
        # One letter in five is exactly 0.8, and rounding must not decide it.
        passes = likeness >= self.similarity - 1e-9
        if self.published:
            positions = _earliest_matching(passes)
        else:
            weights = np.array([anchor.confidence for anchor in anchors])
            positions = best_ordered_matching(passes * likeness * weights[:, None]).tolist()
        return [Match(anchor, at) for anchor, at in zip(anchors, positions, strict=True) if at >= 0]

    def missed(self, heard: Sequence[Mapping[str, Any]], text: str) -> list[str]:
        anchors = self.select(heard)
        kept = {match.anchor for match in self.match(anchors, spoken_words(text, self.language))}
        return [anchor.word for anchor in anchors if anchor not in kept]


def is_another_language(heard: Sequence[Mapping[str, Any]], language: str) -> bool:
    """Whisper may answer slurred English in Icelandic, though told the language."""
    return language == "en" and is_foreign([entry["word"] for entry in heard])


def agreed_words(
    heard: Sequence[Mapping[str, Any]], others: Sequence[Sequence[Mapping[str, Any]]] | None, language: str
) -> Sequence[Mapping[str, Any]]:
    """The first anchor model's words, each only as sure as every other model is of it at that time."""

    def support(entry: Mapping[str, Any], other: Sequence[Mapping[str, Any]]) -> float:
        confidences = {
            word: rival["asr_confidence"]
            for rival in other
            if None not in (entry["start"], rival["start"])
            and max(entry["start"], rival["start"]) < min(entry["end"], rival["end"])
            for word in spoken_words(rival["word"], language)
        }
        return min(
            (confidences.get(word, 0.0) for word in spoken_words(entry["word"], language)), default=0.0
        )

    if not others:
        return heard
    return [
        {
            **entry,
            "asr_confidence": min(entry["asr_confidence"], *(support(entry, other) for other in others)),
        }
        for entry in heard
    ]


def _earliest_matching(passes: np.ndarray) -> list[int]:
    positions, first_free = [], 0
    for row in passes:
        later = np.flatnonzero(row[first_free:])
        positions.append(first_free + int(later[0]) if len(later) else -1)
        first_free = max(first_free, positions[-1] + 1)
    return positions


def gate(anchors: Sequence[Anchor], matches: Sequence[Match]) -> float:
    """g: the matched share of the anchors' confidence, above a floor. 1 for a clip without anchors."""
    total = sum(anchor.confidence for anchor in anchors)
    if total == 0:
        return 1.0
    return GATE_FLOOR + (1 - GATE_FLOOR) * sum(match.anchor.confidence for match in matches) / total


def as_heard(entries: Sequence[str | Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """A bare word becomes an entry of an `anchors` column that is beyond doubt."""
    sure = {"start": 0.0, "end": 0.0, "asr_confidence": 1.0, "ctc_confidence": 1.0}
    return [{"word": entry, **sure} if isinstance(entry, str) else entry for entry in entries]


def anchor_coverage(
    predictions: Sequence[str], references: Sequence[Sequence[str | Mapping[str, Any]]], language: str = "en"
) -> dict[str, float]:
    """`references` holds each clip's anchor words, or its `anchors` column. Only clips with some count."""
    rule, gates, found, total = AnchorRule(language), [], 0, 0
    for prediction, entries in zip(predictions, references, strict=True):
        if anchors := rule.select(as_heard(entries)):
            matches = rule.match(anchors, spoken_words(prediction, language))
            gates.append(gate(anchors, matches))
            found, total = found + len(matches), total + len(anchors)
    return {
        "anchor_coverage": float(np.mean(gates)) if gates else 1.0,
        "anchor_recall": found / total if total else 1.0,
        "clips_with_anchors": len(gates),
    }
