"""Greedy transcripts for a stream of clips."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from apgrpo_hf.metrics import is_looping
from apgrpo_hf.policies.base import Policy, Word


class Prediction(NamedTuple):
    text: str
    looping: bool
    """It repeats itself, or ran on until the length limit stopped it."""
    words: Sequence[Word] = ()


def predict(policy: Policy, clips: Iterable[np.ndarray], batch_size: int) -> Iterator[Prediction]:
    remaining = iter(clips)
    while batch := list(islice(remaining, batch_size)):
        completions = policy.greedy(batch)
        texts, finished = policy.texts(completions), policy.finished(completions)[:, 0]
        for text, has_ended, words in zip(texts, finished, policy.words(completions), strict=True):
            yield Prediction(text, not has_ended or is_looping(text), words)
