"""What a model made of a clip."""

from collections.abc import Sequence
from typing import NamedTuple

from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Completions, Word


class Prediction(NamedTuple):
    text: str
    looping: bool
    """It repeats itself, or ran on until the length limit stopped it."""
    words: Sequence[Word] = ()

    @property
    def scored_words(self) -> list[tuple[str, float]]:
        return [(word.text, word.probability) for word in self.words]


def predictions_of(policy: Policy, completions: Completions) -> list[Prediction]:
    """One a completion, clip after clip."""
    parts = (texts := policy.texts(completions)), completions.stuck(texts), policy.words(completions)
    return [Prediction(text, is_stuck, words) for text, is_stuck, words in zip(*parts, strict=True)]
