"""Places the anchor model's words in time by forced alignment to the PPG."""

from collections.abc import Sequence

import numpy as np

from apgrpo_hf.dataset.columns import HeardWord, unaligned
from apgrpo_hf.kernels import ctc_align
from apgrpo_hf.spelling.speller import Speller
from apgrpo_hf.spelling.words import spoken_words


def align_words(
    words: Sequence[tuple[str, float]], ppg: np.ndarray, duration: float, speller: Speller
) -> list[HeardWord]:
    """Every word with its recogniser's probability, and with times and CTC confidence where it aligns.

    The CTC confidence is the mean posterior of the word's units over the frames that they took.
    """
    heard = unaligned(words)
    spellings = [speller.labels(spoken_words(text, speller.language)) for text, _ in words]
    if not any(map(len, spellings)):
        return heard
    labels = np.concatenate(spellings)
    emissions = speller.emissions(ppg)
    path = ctc_align(emissions, labels, speller.blank)
    if path is None:
        return heard

    word_of_label = np.repeat(np.arange(len(words)), [len(spelling) for spelling in spellings])
    sounded = np.flatnonzero((path >= 0) & (labels[path] != speller.delimiter))
    # The model marks only the start of a word's last sound, which lasts until the delimiter is heard.
    delimiters = np.flatnonzero((path >= 0) & (labels[path] == speller.delimiter) & (path < len(labels) - 1))
    seconds_a_frame = duration / len(ppg)
    for index, word in enumerate(heard):
        frames = sounded[word_of_label[path[sounded]] == index]
        if len(frames):
            word["start"] = float(frames[0] * seconds_a_frame)
            word["end"] = float(
                min(delimiters[delimiters > frames[-1]], default=frames[-1] + 1) * seconds_a_frame
            )
            word["ctc_confidence"] = float(np.exp(emissions[frames, labels[path[frames]]]).mean())
    return heard
