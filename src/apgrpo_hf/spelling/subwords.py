"""The units of a CTC model that writes sub-words, such as Parakeet."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import regex
from tokenizers import Tokenizer

from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.speller import LONGEST_HOLD_SECONDS, Sounds, Speller, with_unknown
from apgrpo_hf.spelling.words import UNVOICEABLE

# Whole, the posteriors of a thousand units would be nearly as large as the audio.
KEPT_UNITS = 32
# As a letter model's frames, so that durations mean the same with both.
_STEP_SECONDS = 0.02
_TINY = 1e-30
_VOICED = regex.compile(r"[\p{L}\p{M}\p{N}']")


class Subwords(Speller):
    """`tokenizer` is the JSON of a `tokenizers.Tokenizer`.

    A stored frame holds its likeliest units, then their log-posteriors, then that of the others' mean.
    """

    def __init__(self, units: list[str], blank: int, language: str, tokenizer: str) -> None:
        self.units, self.blank, self.delimiter, self.language = units, blank, None, language
        self.stored_tokenizer, self._tokenizer = tokenizer, Tokenizer.from_str(tokenizer)
        self._kept = min(KEPT_UNITS, len(units) - 1)
        self._spellings: dict[str, list[int]] = {}

    @cached_property
    def pieces(self) -> list[str]:
        # A decoder drops the space that opens a text, so each unit is read after another.
        first = next(index for index, unit in enumerate(self.units) if unit.isalpha())
        texts = self._tokenizer.decode_batch([[first, index] for index in range(len(self.units))])
        skipped = len(self._tokenizer.decode([first]))
        return ["" if index == self.blank else text[skipped:] for index, text in enumerate(texts)]

    @cached_property
    def alphabet(self) -> Alphabet:
        letters = sorted({letter for piece in self.pieces for letter in _voiced(piece)})
        return Alphabet(["<blank>", *letters], 0, None, phonemes=False, language=self.language)

    def labels(self, words: Sequence[str]) -> np.ndarray:
        return np.array([unit for word in words for unit in self._spell(word)], dtype=np.int64)

    def _spell(self, word: str) -> list[int]:
        if word not in self._spellings:
            # Through the letters, where é may become e.
            letters, units = self.alphabet, self._encode(word)
            if units is None and letters.unknown not in (plain := letters.spell(word)):
                units = self._encode(letters.text(plain))
            self._spellings[word] = units or [self.unknown] * len(word)
        return self._spellings[word]

    def _encode(self, word: str) -> list[int] | None:
        for spelling in () if UNVOICEABLE in word else (word, word.upper()):
            units = self._tokenizer.encode(f" {spelling}", add_special_tokens=False).ids
            if max(units, default=0) < self.unknown and self.text(units).strip() == spelling:
                return units
        return None

    def text(self, labels: Sequence[int]) -> str:
        return self._tokenizer.decode([label for label in labels if label != self.blank])

    def pack(self, log_probs: np.ndarray) -> np.ndarray:
        order = np.argsort(-log_probs, axis=1, kind="stable")
        values = np.take_along_axis(log_probs, order, axis=1)
        others = np.log(np.exp(values[:, self._kept :].astype(np.float64)).mean(axis=1) + _TINY)
        # Rounded, they take half the room in Parquet.
        rounded = np.column_stack([values[:, : self._kept], others]).astype(np.float16)
        return np.column_stack([order[:, : self._kept], rounded]).astype(np.float32)

    def emissions(self, ppg: np.ndarray) -> np.ndarray:
        ppg = np.asarray(ppg, np.float32)
        log_probs = np.repeat(ppg[:, -1:], len(self.units), axis=1)
        np.put_along_axis(log_probs, ppg[:, : self._kept].astype(np.int64), ppg[:, self._kept : -1], axis=1)
        for unit, twin in self._twins:
            log_probs[:, twin] = np.logaddexp(log_probs[:, twin], log_probs[:, unit])
            log_probs[:, unit] = np.log(_TINY)
        return with_unknown(log_probs)

    @cached_property
    def _twins(self) -> list[tuple[int, int]]:
        """Words are judged without case or punctuation: `The` counts as `the`, and a comma as the blank."""
        index_of = {piece: index for index, piece in enumerate(self.pieces)}
        twins = [
            (index, index_of.get(piece.lower(), index) if _voiced(piece) else self.blank)
            for index, piece in enumerate(self.pieces)
            if piece.strip() and UNVOICEABLE not in piece
        ]
        return [(unit, twin) for unit, twin in twins if unit != twin]

    def hear(self, ppg: np.ndarray, seconds: float) -> Sounds:
        """Each sub-word as its letters, so that a near word is near however it is cut into sub-words.

        Every rival of a frame's best unit adds its probability to its own letter at the same relative place.
        """
        log_probs, frame_seconds = self.emissions(ppg)[:, :-1], seconds / len(ppg)
        letters, lengths = self._letters
        best = log_probs.argmax(axis=1)
        frames = np.flatnonzero((lengths[best] > 0) & (np.diff(best, prepend=-1) != 0))
        counts = lengths[best[frames]]
        owner = np.repeat(np.arange(len(frames)), counts)
        places = (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner] + 0.5) / counts[owner]
        rivals = letters[np.arange(len(letters)), (places[:, None] * lengths).astype(np.int64)]
        size = self.alphabet.unknown
        cells = (np.arange(len(owner))[:, None] * size + rivals).ravel()
        sums = np.bincount(cells, np.exp(log_probs[frames[owner]]).ravel(), len(owner) * size)
        held = np.minimum(np.diff(frames, append=len(ppg)) * frame_seconds / counts, LONGEST_HOLD_SECONDS)
        return Sounds(
            np.log(sums.reshape(-1, size) + _TINY).astype(np.float32),
            (frames[owner] + 0.5) * frame_seconds,
            np.maximum(np.round(held[owner] / _STEP_SECONDS), 1).astype(np.int64),
            np.ones(len(owner), bool),
            _STEP_SECONDS,
        )

    @cached_property
    def _letters(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's letters as the alphabet's columns, padded with its blank, and how many it has."""
        spelt = [[self.alphabet.sounds[letter] for letter in _voiced(piece)] for piece in self.pieces]
        lengths = np.array(list(map(len, spelt)))
        return np.array([row + [0] * (lengths.max() - len(row)) for row in spelt]), lengths


def _voiced(piece: str) -> str:
    return "".join(_VOICED.findall(piece.lower()))
