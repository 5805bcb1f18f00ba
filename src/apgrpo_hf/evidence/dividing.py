"""Divides a long recording's transcript among its pieces."""

import random
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import regex

from apgrpo_hf.kernels import ctc_divide
from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.words import voiceable_words, without_notes

# Any text can be forced onto any audio. One that belongs there must beat its own words shuffled.
# On SJTU-PD, right transcripts won by 2.6 nats per letter or more, and wrong ones by 0.9 at most.
MIN_NATS_A_SOUND = 1.25
_TOO_FEW_TO_SHUFFLE = 8
# A note in brackets is not speech, and must stay in one piece for the normaliser to delete it.
_TOKEN = regex.compile(r"(?:\[[^\]]*\]|\([^)]*\)|<[^>]*>|\S)+")


def divide_transcript(
    text: str, ppgs: Callable[[], Iterable[np.ndarray]], speller: Speller
) -> list[str] | None:
    """Each piece's share of `text`, perhaps empty; None if the text does not follow the audio."""
    tokens = _TOKEN.findall(text)
    said = [voiceable_words(without_notes(token), speller.language) for token in tokens]
    spellings = list(map(speller.labels, said))
    # What is not spoken goes with the word before it.
    starts = [index for index, spelling in enumerate(spellings) if len(spelling)]
    if not starts:
        return None
    spoken = [spellings[index] for index in starts]

    def align(words: list[np.ndarray]) -> tuple[np.ndarray, float]:
        breaks = np.cumsum([0, *map(len, words)])
        return ctc_divide(map(speller.emissions, ppgs()), np.concatenate(words), breaks, speller.blank)

    ends, score = align(spoken)
    if score == -np.inf:
        return None
    if len(spoken) > _TOO_FEW_TO_SHUFFLE:
        by_chance = align(random.Random(0).sample(spoken, len(spoken)))[1]
        sounds = sum(len(speller.alphabet.labels(words)) for words in said)
        if score - by_chance < MIN_NATS_A_SOUND * sounds:
            return None
    cuts = [0, *starts[1:], len(tokens)]
    return [" ".join(tokens[cuts[first] : cuts[last]]) for first, last in pairwise([0, *ends])]
