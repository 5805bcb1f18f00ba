"""What rewards know beyond a single clip: of the dataset, and of the run that they serve."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from datasets import Dataset

from apgrpo_hf.dataset.columns import evidence_source
from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.dataset.reading import PreparedDataset, require_columns, with_array_ppg
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.run import Lineage
from apgrpo_hf.rewards.durations import Durations
from apgrpo_hf.rewards.sounds import SoundModel, confusion_by_place, no_confusion
from apgrpo_hf.spelling.speller import Sounds, Speller

_CLIPS_A_SPEAKER = 300


@dataclass(frozen=True)
class Training:
    """The run that a reward is about to serve. A reward with a `prepare` method is given it first."""

    model: str
    lineage: Lineage
    has_placeholder: bool
    ras_alpha: float
    clips: Dataset


@dataclass
class RewardContext:
    """Lazy, so that a reward that needs no evidence works on a dataset that has none."""

    language: str
    find_source: Callable[[], EvidenceSource]
    training_clips: Dataset | None = None
    """All that anything is fitted on."""
    other_clips: Sequence[Dataset] = ()
    device: str = "cpu"

    @classmethod
    def of_dataset(cls, dataset: PreparedDataset, device: str = "cpu") -> RewardContext:
        others = [clips for name, clips in dataset.splits.items() if name != "train"]
        return cls(dataset.manifest.language, dataset.evidence, dataset.splits.get("train"), others, device)

    @classmethod
    def of_clips(cls, clips: Dataset, validation: Dataset, language: str, device: str) -> RewardContext:
        def find_source() -> EvidenceSource:
            require_columns(clips, ("anchors", "ppg", "evidence_id"), "The training split")
            if source := evidence_source(clips.features):
                return source
            raise InputError(
                "The training split does not say which models made its evidence. Give the dataset's folder "
                "as `train_dataset`, or build the rewards with `load_rewards`."
            )

        return cls(language, find_source, clips, [validation], device)

    @cached_property
    def source(self) -> EvidenceSource:
        return self.find_source()

    def sounds(self, durations: str, smoothing: bool) -> SoundModel:
        """`durations` is `fitted`, `none` or a table's path."""
        speller = self.source.speller()
        alphabet = speller.alphabet
        in_use = np.zeros(alphabet.unknown, bool)
        for _, sounds in self._heard_in_training(speller):
            in_use[sounds.log_probs.argmax(axis=1)] = True
        confusion = confusion_by_place(alphabet, in_use) if smoothing else no_confusion(alphabet)
        if durations == "none":
            return SoundModel(speller, confusion, None)
        fitted = Durations.fit(alphabet, self._heard_in_training(speller))
        if durations != "fitted":
            splits = filter(None, (self.training_clips, *self.other_clips))
            fitted = fitted.with_table(
                Path(durations), alphabet, set().union(*(s["speaker"] for s in splits))
            )
        return SoundModel(speller, confusion, fitted)

    def _heard_in_training(self, speller: Speller) -> Iterator[tuple[str, Sounds]]:
        """An even sample of each speaker's clips."""
        if self.training_clips is None:
            return
        columns = ["speaker", "ppg", "duration"]
        require_columns(self.training_clips, columns, "The training split")
        clips = with_array_ppg(self.training_clips.select_columns(columns))
        speakers = np.array(clips["speaker"][:], dtype=str)
        for speaker in np.unique(speakers):
            own = np.flatnonzero(speakers == speaker)
            for row in clips.select(own[:: math.ceil(len(own) / _CLIPS_A_SPEAKER)]):
                yield row["speaker"], speller.hear(row["ppg"], row["duration"])

    def require_own_evidence(self, evidence_ids: Sequence[str]) -> None:
        """Another model's PPG has other columns, and would be scored as nonsense without any error."""
        if set(evidence_ids) - {self.source.id}:
            raise InputError(
                f"These clips hold evidence from other models than the reward was built for "
                f"({self.source.anchor_model} and {self.source.ctc_model})."
            )
