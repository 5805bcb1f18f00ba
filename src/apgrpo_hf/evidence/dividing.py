"""Divides a long recording's transcript among its pieces."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import regex

from apgrpo_hf.kernels import ctc_divide
from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.words import voiceable_words, without_notes

# A note in brackets is not speech, and must stay in one piece for the normaliser to delete it.
_TOKEN = regex.compile(r"(?:\[[^\]]*\]|\([^)]*\)|<[^>]*>|\S)+")


def divide_transcript(
    text: str, ppgs: Callable[[], Iterable[np.ndarray]], speller: Speller
) -> list[str] | None:
    """Each piece's share of `text`, perhaps empty; None if the audio is too short for it.

    Any text can be forced onto any audio, so each share still has to be checked against its sound.
    """
    tokens = _TOKEN.findall(text)
    said = [voiceable_words(without_notes(token), speller.language) for token in tokens]
    spellings = list(map(speller.labels, said))
    # What is not spoken goes with the word before it.
    starts = [index for index, spelling in enumerate(spellings) if len(spelling)]
    if not starts:
        return None
    spoken = [spellings[index] for index in starts]
    breaks = np.cumsum([0, *map(len, spoken)])
    ends, score = ctc_divide(map(speller.emissions, ppgs()), np.concatenate(spoken), breaks, speller.blank)
    if score == -np.inf:
        return None
    cuts = [0, *starts[1:], len(tokens)]
    return [" ".join(tokens[cuts[first] : cuts[last]]) for first, last in pairwise([0, *ends])]
