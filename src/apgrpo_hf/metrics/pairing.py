"""Reads two texts so that they differ as little as their writing allows."""

from collections.abc import Iterable

from rapidfuzz.distance import Levenshtein

from apgrpo_hf.text.numerals import Reading
from apgrpo_hf.text.placeholder import UNKNOWN_WORD

Choices = tuple[Reading, ...]
"""What one stretch of writing may stand for, the likeliest first."""


def closest(first: list[Choices], second: list[Choices]) -> tuple[list[str], list[str]]:
    """Tries one other reading at a time, and keeps each that lowers the distance."""
    chosen = [[choices[0] for choices in side] for side in (first, second)]
    distance = Levenshtein.distance(*map(flat, chosen))
    for side, own, other in ((first, chosen[0], second), (second, chosen[1], first)):
        possible = {word for choices in other for reading in choices for word in reading}
        for index, choices in enumerate(side):
            for reading in choices[1:] if distance else ():
                # Only a reading that the other text bears out, or a shorter one would hide errors.
                if possible.issuperset(reading):
                    kept, own[index] = own[index], reading
                    if (new := Levenshtein.distance(*map(flat, chosen))) < distance:
                        distance = new
                    else:
                        own[index] = kept
    return flat(chosen[0]), flat(chosen[1])


def without_unknown_words(said: list[str], written: list[str]) -> list[str]:
    """Each becomes the word that was written in its place, or nothing."""
    if UNKNOWN_WORD not in said:
        return said
    # Edit distance in which an unknown word is free to match or to go. A cell holds its cost and words.
    row: list[tuple[int, tuple[str, ...]]] = [(count, ()) for count in range(len(written) + 1)]
    for word in said:
        cost, own = (0, ()) if word == UNKNOWN_WORD else (1, (word,))
        above, row = row, [(row[0][0] + cost, row[0][1] + own)]
        for index, other in enumerate(written):
            matched = (above[index][0] + cost * (word != other), above[index][1] + (own or (other,)))
            dropped = (above[index + 1][0] + cost, above[index + 1][1] + own)
            row.append(min(matched, dropped, (row[-1][0] + 1, row[-1][1]), key=lambda cell: cell[0]))
    return list(row[-1][1])


def flat(parts: Iterable[Reading]) -> list[str]:
    return [word for part in parts for word in part]
