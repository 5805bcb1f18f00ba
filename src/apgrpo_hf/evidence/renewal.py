"""Lets a model in training make anew the evidence that it made before training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from apgrpo_hf.dataset.columns import anchor_transcript, as_written, heard_by_each
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.errors import InputError
from apgrpo_hf.evidence.alignment import align_words
from apgrpo_hf.metrics import normalise
from apgrpo_hf.models.run import Lineage
from apgrpo_hf.policies.abilities import HearsFrames
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.ctc.paths import likeliest_words
from apgrpo_hf.policies.loading import ModelFacts


def is_unchanged(lineage: Lineage, *, is_adapter: bool, tempo: float | None) -> bool:
    """Whether a model starts to train as it was when it made evidence, and would only hear the same again."""
    return not (is_adapter or lineage.stages or tempo)


class Renewal:
    """Other models' words and PPG stay. All words are aligned again."""

    def __init__(self, source: EvidenceSource, model: ModelFacts) -> None:
        self._speller = source.speller()
        self._is_own = [model.lineage.includes(each.name, each.revision) for each in source.anchor_models]
        self._makes_ppg = issubclass(model.family, HearsFrames) and model.lineage.includes(
            source.ctc_model, source.ctc_revision
        )
        if not (self._makes_ppg or any(self._is_own)):
            raise InputError(
                f"`listen_again` needs a dataset that {model.name} made evidence for, and this one's is from "
                f"{source.anchor_model} and {source.ctc_model}. Prepare it with that --anchor-model."
            )

    def own_text(self, row: Mapping[str, Any]) -> str:
        """What the model wrote, in plain words. Empty if it is no anchor model."""
        own = compress(heard_by_each(row), self._is_own)
        return normalise(anchor_transcript(next(own, [])), self._speller.language)

    def columns(
        self, policy: Policy, rows: Sequence[Mapping[str, Any]], clips: Sequence[np.ndarray]
    ) -> Iterator[dict[str, Any]]:
        """For each row, the columns that take the place of its own."""
        speller = self._speller
        if self._makes_ppg and isinstance(policy, HearsFrames):
            ppgs = list(map(speller.pack, policy.log_posteriors(clips)))
            words = [
                likeliest_words(ppg, row["duration"], speller) for ppg, row in zip(ppgs, rows, strict=True)
            ]
        else:
            ppgs, written = [row["ppg"] for row in rows], policy.words(policy.greedy(clips))
            words = [[(word.text, word.probability) for word in own] for own in written]
        for row, ppg, own in zip(rows, ppgs, words, strict=True):
            by_each = (
                own if is_own else as_written(heard)
                for is_own, heard in zip(self._is_own, heard_by_each(row), strict=True)
            )
            first, *others = (align_words(each, ppg, row["duration"], speller) for each in by_each)
            yield (
                {"anchors": first}
                | ({"other_anchors": others} if others else {})
                | ({"ppg": ppg} if self._makes_ppg else {})
            )
