"""Greedy transcripts for a stream of clips."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from apgrpo_hf.metrics import is_looping
from apgrpo_hf.policies.base import Policy


class Prediction(NamedTuple):
    text: str
    looping: bool
    """It repeats itself, or ran on until the length limit stopped it."""


def predict(policy: Policy, clips: Iterable[np.ndarray], batch_size: int) -> Iterator[Prediction]:
    remaining = iter(clips)
    while batch := list(islice(remaining, batch_size)):
        completions = policy.greedy(batch)
        for text, finished in zip(policy.texts(completions), policy.finished(completions)[:, 0], strict=True):
            yield Prediction(text, not finished or is_looping(text))
