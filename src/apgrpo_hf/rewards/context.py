"""What rewards know of a dataset beyond a single clip."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from apgrpo_hf.dataset.manifest import EvidenceSource
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.rewards.sounds import SoundModel

_CLIPS_TO_FIT = 1000


class RewardContext:
    """Lazy, so that a reward that needs no evidence works on a dataset that has none."""

    def __init__(self, dataset: PreparedDataset) -> None:
        self._dataset = dataset
        self.language = dataset.manifest.language

    @cached_property
    def source(self) -> EvidenceSource:
        return self._dataset.evidence()

    @cached_property
    def sounds(self) -> SoundModel:
        """Fitted on training clips alone."""
        alphabet = self.source.alphabet()
        if "train" not in self._dataset.splits:
            return SoundModel.fit(alphabet, [])
        clips = self._dataset.split("train").select_columns("ppg")
        spread = np.linspace(0, len(clips) - 1, min(len(clips), _CLIPS_TO_FIT)).round().astype(int)
        return SoundModel.fit(alphabet, (clips[index]["ppg"] for index in spread.tolist()))

    def require_own_evidence(self, evidence_ids: Sequence[str]) -> None:
        """Another model's PPG has other columns, and would be scored as nonsense without any error."""
        if set(evidence_ids) - {self.source.id}:
            raise InputError(
                f"These clips hold evidence from other models than {self._dataset.folder}, for which the "
                f"reward was built ({self.source.anchor_model} and {self.source.ctc_model})."
            )
