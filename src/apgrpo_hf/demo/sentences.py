"""Everyday requests, built from phrases as one person's speech often is."""

import random
from itertools import product

_OPENINGS = ("Please", "Could you", "Will you", "I need you to", "Remember to", "Do not")
_TASKS = (
    "bring my blue slippers",
    "fetch the reading glasses",
    "warm the lentil soup",
    "fold the clean towels",
    "charge my wheelchair",
    "close the bedroom blinds",
    "water the tomato plants",
    "ring the pharmacy",
    "move the walking frame",
    "fill my flask",
    "find the pill box",
    "feed the ginger cat",
)
_TIMES = (
    "before lunch",
    "after my bath",
    "this evening",
    "when the nurse leaves",
    "while I rest",
    "on Thursday",
    "at bedtime",
    "during the news",
)


def make_sentences(count: int, seed: int) -> list[str]:
    """No two are the same, but they share their phrases."""
    chosen = random.Random(seed).sample(list(product(_OPENINGS, _TASKS, _TIMES)), count)
    return [" ".join(parts) + ("?" if parts[0] in ("Could you", "Will you") else ".") for parts in chosen]
