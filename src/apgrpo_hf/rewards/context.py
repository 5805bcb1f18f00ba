"""What rewards know of a dataset beyond a single clip."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.rewards.durations import Durations
from apgrpo_hf.rewards.sounds import SoundModel, confusion_by_place, no_confusion

_CLIPS_A_SPEAKER = 300


class RewardContext:
    """Lazy, so that a reward that needs no evidence works on a dataset that has none."""

    def __init__(self, data: PreparedDataset | EvidenceSource, device: str = "cpu") -> None:
        """Given only the evidence models, it has no training clips to fit anything on."""
        self.device = device
        self._data = data
        self._splits = {} if isinstance(data, EvidenceSource) else data.splits
        self.language = data.language if isinstance(data, EvidenceSource) else data.manifest.language

    @cached_property
    def source(self) -> EvidenceSource:
        return self._data if isinstance(self._data, EvidenceSource) else self._data.evidence()

    def sounds(self, durations: str, smoothing: bool) -> SoundModel:
        """Fitted on training clips alone. `durations` is `fitted`, `none` or a table's path."""
        alphabet = self.source.alphabet()
        in_use = np.zeros(alphabet.unknown, bool)
        for _, ppg, _ in self._training_clips():
            in_use[ppg.argmax(axis=1)] = True
        confusion = confusion_by_place(alphabet, in_use) if smoothing else no_confusion(alphabet)
        if durations == "none":
            return SoundModel(alphabet, confusion, None)
        fitted = Durations.fit(alphabet, self._training_clips())
        if durations != "fitted":
            speakers = {speaker for clips in self._splits.values() for speaker in clips["speaker"]}
            fitted = fitted.with_table(Path(durations), alphabet, speakers)
        return SoundModel(alphabet, confusion, fitted)

    def _training_clips(self) -> Iterator[tuple[str, np.ndarray, float]]:
        """An even sample of each speaker's."""
        if isinstance(self._data, EvidenceSource) or "train" not in self._splits:
            return
        columns = ["speaker", "ppg", "duration"]
        clips = self._data.split("train", columns).select_columns(columns)
        speakers = np.array(clips["speaker"][:], dtype=str)
        for speaker in np.unique(speakers):
            own = np.flatnonzero(speakers == speaker)
            for row in clips.select(own[:: math.ceil(len(own) / _CLIPS_A_SPEAKER)]):
                yield row["speaker"], row["ppg"], row["duration"]

    def require_own_evidence(self, evidence_ids: Sequence[str]) -> None:
        """Another model's PPG has other columns, and would be scored as nonsense without any error."""
        if set(evidence_ids) - {self.source.id}:
            raise InputError(
                f"These clips hold evidence from other models than the reward was built for "
                f"({self.source.anchor_model} and {self.source.ctc_model})."
            )
