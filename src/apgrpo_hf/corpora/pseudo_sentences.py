"""Joins one speaker's recorded words into sentences, within one split.

The paper does so with templates that it does not give. These are ours. Their text is only roughly
grammatical, and their audio has no sentence melody, so they are scored apart from natural speech.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from apgrpo_hf import audio
from apgrpo_hf.audio import decoding
from apgrpo_hf.corpora.records import PSEUDO_SENTENCE, WORD, Clip, Problems

_CLASSES = {
    "determiner": "the a this that my your his her their some each",
    "pronoun": "i you he she we they it",
    "verb": "is was had have see make like use said find write get call do",
    "preposition": "of in on for with at from by to into about",
    "conjunction": "and or but then",
    "number": "zero one two three four five six seven eight nine",
    "direction": "up down left right forward back upward downward",
}
_CLASS_OF = {word: name for name, words in _CLASSES.items() for word in words.split()}
_OPEN = "open"
_TEMPLATES = (
    "determiner open verb preposition determiner open",
    "pronoun verb determiner open",
    "pronoun verb open conjunction open",
    "determiner open preposition number open",
    "open determiner open conjunction determiner open",
    "open number open direction",
    "open open direction",
    "number open open",
)
_WITHOUT_GRAMMAR = "open open open"
_PAUSE = np.zeros(audio.SAMPLE_RATE * 15 // 100, np.float32)
_FRAME, _MARGIN_FRAMES = audio.SAMPLE_RATE // 50, 8
Take = list[Clip]


def pseudo_sentences(
    clips: list[Clip],
    seed: int,
    load: Callable[[str], bytes],
    store: Callable[[bytes], str],
    problems: Problems,
) -> Iterator[Clip]:
    """Each sentence comes once for every microphone that has all its words, or else once, of mixed ones."""
    groups: dict[tuple[str, str], dict[str, Take]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        record = clip.record
        if record.kind == WORD and record.text and not record.recording:
            groups[record.speaker, str(record.split)][record.take].append(clip)
    for (speaker, split), takes in sorted(groups.items()):
        plans = _plan([takes[name] for name in sorted(takes)], random.Random(f"{seed}/{speaker}/{split}"))
        for number, plan in enumerate(plans, start=1):
            take = f"{speaker}/pseudo-{split}-{number:04}"
            for microphone, words in _by_microphone(plan).items():
                parts = [
                    part
                    for word in words
                    for part in (_PAUSE, _trim(decoding.from_bytes(load(word.audio_key))))
                ]
                samples = np.concatenate([*parts, _PAUSE])
                if len(samples) > audio.MAX_CLIP_SECONDS * audio.SAMPLE_RATE:
                    problems.skip(words[0].record.path, "a pseudo-sentence past 30 s", take)
                    continue
                text = " ".join(map(_word, words))
                record = replace(
                    words[0].record,
                    id=f"{take}-{microphone}",
                    take=take,
                    text=text,
                    kind=PSEUDO_SENTENCE,
                    microphone=microphone,
                )
                marks = tuple(dict.fromkeys(mark for word in words for mark in word.fingerprints))
                yield Clip(
                    record, store(decoding.to_flac(samples)), len(samples) / audio.SAMPLE_RATE, 0.0, marks
                )


def _word(clip: Clip) -> str:
    return str(clip.record.text).lower().strip(".,!?")


def _plan(takes: list[Take], generator: random.Random) -> Iterator[list[Take]]:
    """Every open-class take is used once, if enough remain to fill a template; the others again and again."""
    by_class = defaultdict(list)
    for take in takes:
        by_class[_CLASS_OF.get(_word(take[0]), _OPEN)].append(take)
    waiting = generator.sample(by_class[_OPEN], len(by_class[_OPEN]))

    def can_fill(slots: list[str]) -> bool:
        return slots.count(_OPEN) <= len(waiting) and all(by_class[slot] for slot in slots)

    while True:
        fillable = [*filter(can_fill, map(str.split, _TEMPLATES))] or [
            *filter(can_fill, [_WITHOUT_GRAMMAR.split()])
        ]
        if not fillable:
            return
        slots = generator.choice(fillable)
        yield [waiting.pop() if slot == _OPEN else generator.choice(by_class[slot]) for slot in slots]


def _by_microphone(plan: list[Take]) -> dict[str, list[Clip]]:
    choices = [{str(clip.record.microphone): clip for clip in take} for take in plan]
    shared = sorted(set.intersection(*map(set, choices)))
    return {name: [choice[name] for choice in choices] for name in shared} or {
        "mixed": [take[0] for take in plan]
    }


def _trim(samples: np.ndarray) -> np.ndarray:
    """Without the long silences around the word. The margin keeps a weak first or last sound."""
    level = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    threshold = np.clip(3 * np.quantile(level, 0.1), level.max() / 100, level.max() / 10)
    loud = np.flatnonzero(level >= threshold)
    return samples[max(0, loud[0] - _MARGIN_FRAMES) * _FRAME : (loud[-1] + 1 + _MARGIN_FRAMES) * _FRAME]
