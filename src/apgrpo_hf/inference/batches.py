"""Transcribes a dataset's clips, on as many processes as were launched."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from datasets import Dataset
from tqdm import tqdm

from apgrpo_hf.audio import decoding
from apgrpo_hf.audio.perturbation import add_white_noise, seed_of
from apgrpo_hf.hardware.team import spread
from apgrpo_hf.inference.foreign import PipelineRecogniser
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.inference.recogniser import Recogniser
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.loading import has_family

_CLIPS_A_TURN = 32


@dataclass
class Transcribe:
    """A recogniser's settings, which can be sent to another process as its weights cannot."""

    model: str
    language: str
    snr: float | None = None
    rerank: bool = False
    ctc_model: str | None = None
    beams: int = 1
    may_be_foreign: bool = False
    phrases: Sequence[str] | None = None

    @cached_property
    def recogniser(self) -> Recogniser | PipelineRecogniser:
        if self.may_be_foreign and not has_family(Checkpoint(self.model).base.config):
            return PipelineRecogniser(self.model)
        options: dict[str, Any] = {"beams": self.beams, "rerank": self.rerank, "ctc_model": self.ctc_model}
        return Recogniser(self.model, self.language, phrases=self.phrases, **options)

    def __call__(self, clips: list[tuple[str, bytes]]) -> list[Prediction]:
        """Each FLAC comes with its clip's id, which seeds its noise."""
        return self.recogniser.predict(
            [add_white_noise(decoding.from_bytes(flac), self.snr, seed_of(name)) for name, flac in clips]
        )


def transcribe_clips(job: Transcribe, clips: Dataset) -> list[Prediction]:
    # Clips of like length need little padding, and finish decoding together.
    durations = clips["duration"][:] if "duration" in clips.column_names else [0] * len(clips)
    order = np.argsort(np.negative(durations), kind="stable")
    batches = clips.select_columns(["id", "audio"]).select(order).iter(_CLIPS_A_TURN)
    named = (
        [(name, clip["bytes"]) for name, clip in zip(batch["id"], batch["audio"], strict=True)]
        for batch in batches
    )
    results = (each for batch in spread(job, named) for each in batch)
    predictions = list(tqdm(results, desc=job.model, total=len(clips), unit="clip"))
    return [predictions[index] for index in np.argsort(order)]
