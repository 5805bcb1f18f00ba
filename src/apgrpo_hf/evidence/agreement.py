"""Checks a person's text against the sounds that the CTC model hears in the same piece."""

import math
from itertools import accumulate

import numpy as np
from rapidfuzz.distance import Levenshtein

from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.words import voiceable_words, without_notes

# In letters or phones, unrelated sentences are about 0.25 alike, and severe speech is 0.4 like its own text.
_BY_CHANCE, _ABOVE_CHANCE = 0.25, 0.1
# A short text can be lucky, by this over the root of its length.
_LUCK = 1.4
_TOO_FEW_TO_REORDER = 5
# About three words.
_LONGEST_STRETCH = 12
# Fillers and false starts are seldom written down.
_MORE_HEARD = 0.15


def matches_its_sound(text: str, ppg: np.ndarray, speller: Speller) -> bool:
    """The two must be alike as a whole, with no stretch that is only heard, only written, or other words."""
    alphabet, words = speller.alphabet, voiceable_words(without_notes(text), speller.language)
    written, backwards = (
        [unit for word in each for unit in alphabet.spell(word)] for each in (words, words[::-1])
    )
    heard = _heard_units(ppg, speller)
    alike, chance = Levenshtein.normalized_similarity(written, heard), _BY_CHANCE
    if len(set(words)) > _TOO_FEW_TO_REORDER:
        chance = max(chance, Levenshtein.normalized_similarity(backwards, heard))
    margin = max(_ABOVE_CHANCE, _LUCK / math.sqrt(len(written) + 1))
    if alike < chance + margin or len(heard) > (1 + _MORE_HEARD) * len(written) + _LONGEST_STRETCH:
        return False
    # A stretch of other words grows where fewer units match than half way between chance and this piece.
    halfway = (alike + chance) / 2
    weighings = (
        {"insert": 1.0, "delete": -1, "replace": 0, "equal": -1},
        {"insert": -1.0, "delete": 1, "replace": 0, "equal": -1},
        {"insert": 1.0, "delete": 1, "replace": 1, "equal": 1 - 1 / halfway},
    )
    edits = [
        (edit.tag, max(edit.src_end - edit.src_start, edit.dest_end - edit.dest_start))
        for edit in Levenshtein.opcodes(written, heard)
    ]
    longest = [_largest_sum([weights[tag] * size for tag, size in edits]) for weights in weighings]
    # The less of a voice the model makes out, the longer it goes wrong by itself.
    return max(longest[:2]) <= _LONGEST_STRETCH and longest[2] <= _LONGEST_STRETCH / alike


def _heard_units(ppg: np.ndarray, speller: Speller) -> list[int]:
    # Only the order of the sounds is used, so any duration will do.
    sounds, columns = speller.hear(ppg, 1.0), np.array(list(speller.alphabet.sounds.values()))
    return columns[sounds.log_probs[sounds.is_new][:, columns].argmax(axis=1)].tolist()


def _largest_sum(steps: list[float]) -> float:
    """Of any run of them."""
    return max(accumulate(steps, lambda total, step: max(0.0, total + step), initial=0.0))
