"""Cuts a candidate and its clip into spans at the matched anchors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord
from apgrpo_hf.dataset.trust import trusted_transcript
from apgrpo_hf.kernels import soft_dtw
from apgrpo_hf.metrics.anchors import AnchorRule, agreed_words, gate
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
        heard: list[list[HeardWord]],
        ppg: np.ndarray,
        duration: float,
        speaker: str | None,
        rule: AnchorRule,
        sounds: SoundModel,
    ) -> None:
        """`heard` has each anchor model's words."""
        self._heard, self._language, self.seconds = heard, rule.language, duration
        self.anchors = rule.select(agreed_words(heard[0], heard[1:], rule.language))
        self.emissions = sounds.speller.emissions(ppg)
        # Most frames are blank. Left in, they would make a span measure length, not sound.
        sounded = sounds.speller.hear(ppg, duration)
        frames = sounds.frames(sounded)
        self.times = sounded.times[frames]
        self.costs = sounds.frame_costs(sounded.log_probs[frames])
        self.steps = sounds.steps(speaker, sounded.step_seconds)

    @cached_property
    def transcripts(self) -> list[str | None]:
        """What the sound supports of each anchor model's words."""
        return [trusted_transcript(words, self._language) for words in self._heard]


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
