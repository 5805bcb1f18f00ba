"""Which clip to ask for next."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from apgrpo_hf.policies.completions import Word


def doubt(words: Iterable[Word]) -> float:
    """How many of them the model expects to be wrong."""
    return sum(1 - word.probability for word in words)


def next_clip(at_random: Sequence[str], typed: Collection[str], doubts: Mapping[str, float]) -> str | None:
    """Every third is the next of `at_random`, and the others are those with most doubt.

    `adapt` holds out at most a third of the transcripts, and takes them in that same random order. So it
    never tests on a clip that was chosen for being hard.
    """
    share = at_random[: math.ceil((len(typed) + 1) / 3)]
    waiting = [name for name in share if name not in typed][:1] or [
        name for name in at_random if name not in typed
    ]
    return max(waiting, key=lambda name: doubts.get(name, 0.0), default=None)
