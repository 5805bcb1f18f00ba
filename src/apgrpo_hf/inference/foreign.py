"""A recogniser that we cannot train, run by `transformers.pipeline` so that it can be compared with."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from transformers.models.auto import modeling_auto

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.inference.predicting import Prediction
from apgrpo_hf.metrics import is_looping
from apgrpo_hf.models.checkpoint import Checkpoint

_RECOGNISERS = [f"MODEL_FOR_{kind}_MAPPING_NAMES" for kind in ("CTC", "SPEECH_SEQ_2_SEQ", "TDT")]


class PipelineRecogniser:
    phrases: Sequence[str] = ()

    def __init__(self, model: str) -> None:
        self._model, kind = model, Checkpoint(model).base.config.get("model_type")
        if not any(kind in getattr(modeling_auto, name) for name in _RECOGNISERS):
            raise InputError(f"{model} is a {kind} model, with which `pipeline` cannot transcribe.")

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import pipeline

        return pipeline("automatic-speech-recognition", self._model, device=best_device())

    def predict(self, clips: Sequence[np.ndarray]) -> list[Prediction]:
        heard = self._pipeline([{"raw": clip, "sampling_rate": SAMPLE_RATE} for clip in clips])
        return [Prediction(each["text"].strip(), is_looping(each["text"])) for each in heard]
