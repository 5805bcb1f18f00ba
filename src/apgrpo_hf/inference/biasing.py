"""Favours listed phrases, for any model that can score a text.

A phrase is tried in the places of a transcript that are spelt most like it. It stays where the model
finds the new text nearly as likely as its own. So a list changes no other word, and a long one costs
little more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
import torch
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.metrics.normaliser import join_characters
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.completions import Word
from apgrpo_hf.spelling.words import voiceable_words
from apgrpo_hf.text.placeholder import PLACEHOLDER

_OPENING, _CLOSING = regex.compile(r"^[^\p{L}\p{N}]*"), regex.compile(r"[^\p{L}\p{M}\p{N}]*$")
# A model may hear one unknown word as three, or two as one.
_MORE_WORDS = 2


# A long phrase is seldom matched by chance, and costs the model more to spell.
BONUS_NATS, BONUS_A_LETTER, _MOST_LETTERS = 3.0, 0.75, 10
# For each clip. A CTC model scores a text without running again.
_TRIALS, _TRIALS_OF_CTC = 32, 128


class _Edit(NamedTuple):
    start: int
    end: int
    phrase: int


class Biasing:
    def __init__(self, policy: Policy, phrases: Sequence[str]) -> None:
        self._policy, self._phrases = policy, list(phrases)
        self._trials = _TRIALS_OF_CTC if isinstance(policy, HearsFrames) else _TRIALS
        self._spellings = list(map(self._spelling, phrases))
        self._listed = set(self._spellings)
        self._sizes = np.array([len(phrase.split()) for phrase in phrases])

    @torch.no_grad()
    def __call__(self, clip: np.ndarray, heard: Prediction) -> Prediction:
        """Call it within the policy's `hearing_once`, or the clip is heard again."""
        words, seconds = list(heard.words), len(clip) / SAMPLE_RATE
        if heard.looping or self._policy.obstacle(heard.text, seconds):
            return heard
        trials = {edit: self._text(self._with(words, edit)) for edit in self._proposals(words)}
        trials = {edit: text for edit, text in trials.items() if not self._policy.obstacle(text, seconds)}
        if not trials:
            return heard
        own, *others = self._log_likelihoods(clip, [self._text(words), *trials.values()])
        gains = {edit: each - own + self._bonus(edit) for edit, each in zip(trials, others, strict=True)}
        chosen: list[_Edit] = []
        for edit in sorted(gains, key=gains.__getitem__, reverse=True):
            if gains[edit] > 0 and all(edit.end <= each.start or each.end <= edit.start for each in chosen):
                chosen.append(edit)
        for edit in sorted(chosen, reverse=True):
            words = self._with(words, edit)
        return Prediction(self._text(words), heard.looping, words) if chosen else heard

    def _proposals(self, words: list[Word]) -> list[_Edit]:
        longest, spelt = int(self._sizes.max()) + _MORE_WORDS, [self._spelling(word.text) for word in words]
        spans = {
            (start, end): "".join(spelt[start:end])
            for start in range(len(words))
            for end in range(start + 1, min(start + longest, len(words)) + 1)
            if not any(PLACEHOLDER in word.text for word in words[start:end])
        }
        # A phrase that was heard stays, unless a longer one takes it in.
        kept = [span for span, text in spans.items() if text in self._listed]
        if not spans:
            return []
        places = np.array(list(spans))
        likeness = cdist(list(spans.values()), self._spellings, scorer=Indel.normalized_similarity)
        likeness[np.abs(np.diff(places) - self._sizes) > _MORE_WORDS] = 0
        for start, end in kept:
            text, overlaps = spans[start, end], (places[:, 0] < end) & (start < places[:, 1])
            takes_it_in = (self._sizes > end - start) & np.array([text in each for each in self._spellings])
            likeness[np.ix_(overlaps, ~takes_it_in)] = 0
        doubt = np.array([1 - min(word.probability for word in words[start:end]) for start, end in spans])
        promise = np.where(likeness > 0, likeness + doubt[:, None] / 4, 0)
        best = np.argsort(-promise, axis=None, kind="stable")[: self._trials]
        found = zip(*np.unravel_index(best, promise.shape), strict=True)
        return [_Edit._make([*places[span], phrase]) for span, phrase in found if promise[span, phrase]]

    def _with(self, words: list[Word], edit: _Edit) -> list[Word]:
        """The phrase keeps the punctuation around what it replaces, and shares out its time."""
        old, text = words[edit.start : edit.end], self._phrases[edit.phrase]
        opens_sentence = edit.start == 0 or words[edit.start - 1].text[-1] in ".!?"
        if opens_sentence and _OPENING.sub("", old[0].text)[:1].isupper():
            text = text[0].upper() + text[1:]
        texts = f"{_OPENING.findall(old[0].text)[0]}{text}{_CLOSING.findall(old[-1].text)[0]}".split()
        times: list[float | None] = [None] * (len(texts) + 1)
        if old[0].start is not None and old[-1].end is not None:
            times = np.linspace(old[0].start, old[-1].end, len(texts) + 1).tolist()
        probability = min(word.probability for word in old)
        new = [Word(each, probability, *times[index : index + 2]) for index, each in enumerate(texts)]
        return [*words[: edit.start], *new, *words[edit.end :]]

    def _log_likelihoods(self, clip: np.ndarray, texts: list[str]) -> list[float]:
        group = self._policy.completions_of(texts).as_one_group()
        return self._policy([clip], group).log_probs[0].sum(dim=-1).tolist()

    def _bonus(self, edit: _Edit) -> float:
        return BONUS_NATS + BONUS_A_LETTER * min(len(self._spellings[edit.phrase]), _MOST_LETTERS)

    def _spelling(self, text: str) -> str:
        return "".join(voiceable_words(text, self._policy.language))

    @staticmethod
    def _text(words: list[Word]) -> str:
        return join_characters(" ".join(word.text for word in words))
