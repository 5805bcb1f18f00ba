"""Tries untrained models on a few clips, to choose the one to adapt and the tempo that it hears them at."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.corpora.records import Clip
from apgrpo_hf.corpora.splits import shuffled
from apgrpo_hf.hardware.defaults import BATCH_SIZE
from apgrpo_hf.inference.predicting import Prediction, predictions_of
from apgrpo_hf.metrics import count_word_errors
from apgrpo_hf.metrics.anchors import is_foreign
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import PolicySource, load_for_inference
from apgrpo_hf.policies.tempo import set_tempo, tempo_of

_MOST_CLIPS, _MOST_SECONDS = 40, 150
# Capped WER over the doubt in the average word, on mild, severe and degraded validation speech.
_ERRORS_BY_DOUBT, _ERRORS_BY_DOUBT_OF_CTC = 1.3, 2.4
_MOST_FAILURES = 0.15
_CLOSE_CALL = 0.03
# Each faster tempo, with the gain that it must show. Too fast a one leaves no room for quick words.
_TEMPOS = {1.25: 1.0, 1.5: 1.1}


class Sample(NamedTuple):
    clip: np.ndarray
    text: str | None


@dataclass(frozen=True)
class Audition:
    model: str
    errors: float
    """Its capped WER, judged by its confidence where there is no transcript."""
    failures: float
    """The share of clips in which it loops or writes another language."""
    tempo: float | None
    """None if the model keeps its own."""
    pace: float
    """The seconds that it takes to hear a second."""

    def describe(self) -> str:
        tempo = f" hearing {self.tempo:g} times as fast" if self.tempo else ""
        failures = f", and loops or changes language in {self.failures:.0%} of them" if self.failures else ""
        return f"{self.model}{tempo} gets about {self.errors:.0%} of the words wrong{failures}"


def clips_to_try(clips: Sequence[Clip], seed: int) -> list[Clip]:
    """Never test clips, and those with a transcript first."""
    by_key = {clip.audio_key: clip for clip in clips if clip.record.split != "test"}
    order = sorted(map(by_key.__getitem__, shuffled(by_key, seed)), key=lambda clip: not clip.record.text)
    enough = int(np.searchsorted(np.cumsum([clip.duration for clip in order]), _MOST_SECONDS)) + 1
    return order[: min(enough, _MOST_CLIPS)]


def audition(source: PolicySource, samples: Sequence[Sample]) -> Audition:
    samples = sorted(samples, key=lambda sample: len(sample.clip))
    policy, name = load_for_inference(source), source.checkpoint.name
    (heard, pace), tempo = _hear(policy, samples, name), None
    seconds = [len(sample.clip) / SAMPLE_RATE for sample in samples]
    if policy.takes_tempo(policy.processor) and tempo_of(policy.processor.feature_extractor) == 1:
        for faster, least_gain in _TEMPOS.items():
            set_tempo(policy.processor.feature_extractor, faster)
            again, _ = _hear(policy, samples, f"{name}, {faster:g} times as fast")
            if _words_caught(again) <= least_gain * _words_caught(heard):
                break
            heard, tempo = again, faster
    rates = [_error_rate(policy, each, sample.text) for each, sample in zip(heard, samples, strict=True)]
    failures = fmean(_has_failed(each, policy.language) for each in heard)
    return Audition(name, fmean(rates, seconds), failures, tempo, pace)


def best_of(auditions: Sequence[Audition]) -> Audition:
    """A model that often fails outright cannot teach itself, however well it does on the other clips."""
    sound = [each for each in auditions if each.failures <= _MOST_FAILURES] or auditions
    least = min(each.errors for each in sound)
    return next(each for each in sound if each.errors <= least + _CLOSE_CALL)


def _hear(policy: Policy, samples: Sequence[Sample], label: str) -> tuple[list[Prediction], float]:
    """Also gives the pace of the middle batch, which neither warming up nor another program decides."""
    heard: list[Prediction] = []
    paces = []
    with tqdm(desc=f"Trying {label}", total=len(samples), unit="clip") as progress:
        for batch in batched(samples, BATCH_SIZE, strict=False):
            clips = [sample.clip for sample in batch]
            release_freed_memory()
            began = time.monotonic()
            heard += predictions_of(policy, policy.greedy(clips))
            paces.append((time.monotonic() - began) * SAMPLE_RATE / sum(map(len, clips)))
            progress.update(len(clips))
    return heard, median(paces)


def _words_caught(heard: Sequence[Prediction]) -> float:
    """Mean confidence would favour a tempo at which the hard words vanish."""
    return sum(word.probability for each in heard for word in each.words)


def _has_failed(heard: Prediction, language: str) -> bool:
    return heard.looping or (language == "en" and is_foreign(heard.text.split()))


def _error_rate(policy: Policy, heard: Prediction, reference: str | None) -> float:
    if reference:
        return count_word_errors([reference], [heard.text], policy.language).capped_wer
    if not heard.words or _has_failed(heard, policy.language):
        return 1.0
    scale = _ERRORS_BY_DOUBT_OF_CTC if isinstance(policy, HearsFrames) else _ERRORS_BY_DOUBT
    return min(1.0, scale * (1 - fmean(word.probability for word in heard.words)))
