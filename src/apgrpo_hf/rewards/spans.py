"""Cuts a candidate and its clip into spans at the matched anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.kernels import soft_dtw
from apgrpo_hf.metrics.anchors import AnchorRule, gate
from apgrpo_hf.rewards.sounds import SoundModel
from apgrpo_hf.spelling.words import spoken_words

GAMMA = 0.1


@dataclass
class Span:
    costs: np.ndarray
    """Sounded frames by path steps. Either side may be empty."""
    distance: float | None = None
    """Soft-DTW, where there are both frames and text."""

    @property
    def size(self) -> int:
        return sum(self.costs.shape)


class ClipEvidence:
    """One clip's share of the work, done once for its whole group."""

    def __init__(
        self,
        heard: list[HeardWord],
        ppg: np.ndarray,
        duration: float,
        speaker: str | None,
        rule: AnchorRule,
        sounds: SoundModel,
    ) -> None:
        self.heard = heard
        self.ppg = np.asarray(ppg, np.float32)
        self.anchors = rule.select(heard)
        frame_seconds = duration / len(self.ppg)
        frames = sounds.frames(self.ppg, frame_seconds)
        self.times = (frames + 0.5) * frame_seconds
        self.costs = sounds.frame_costs(self.ppg[frames])
        self.steps = sounds.steps(speaker, frame_seconds)


@dataclass
class Candidate:
    text: str
    words: tuple[str, ...]
    clip: ClipEvidence
    gate: float
    spans: list[Span]


def cut_into_spans(text: str, clip: ClipEvidence, rule: AnchorRule, sounds: SoundModel) -> Candidate:
    """The clip's two ends bound spans too, so a clip with no matched anchor is one span."""
    words = spoken_words(text, rule.language)
    matches = rule.match(clip.anchors, words)
    starts = [(0, 0.0), *((match.position + 1, match.anchor.end) for match in matches)]
    ends = [*((match.position, match.anchor.start) for match in matches), (len(words), np.inf)]
    spans = []
    for (first_word, start), (end_word, end) in zip(starts, ends, strict=True):
        first_frame, end_frame = np.searchsorted(clip.times, [start, end])
        path = sounds.path(words[first_word:end_word], clip.steps)
        spans.append(Span(clip.costs[first_frame:end_frame, path]))
    return Candidate(text, words, clip, gate(clip.anchors, matches), spans)


def measure(candidates: Sequence[Candidate], gamma: float, device: str) -> None:
    """Fill in every span's distance, in one call of the kernel."""
    spans = [span for candidate in candidates for span in candidate.spans if span.costs.size]
    for span, distance in zip(spans, soft_dtw([span.costs for span in spans], gamma, device), strict=True):
        span.distance = float(distance)
