"""Defaults that suit the machine."""

from dataclasses import dataclass

import torch

CTC_MODEL = "facebook/wav2vec2-base-960h"


@dataclass(frozen=True)
class Defaults:
    model: str
    anchor_model: str
    batch_size: int
    """Clips a batch, when nothing is being trained."""


def defaults() -> Defaults:
    """The anchor model is always the larger one: the policy learns what that model hears better."""
    if not torch.cuda.is_available():
        return Defaults("openai/whisper-tiny", "openai/whisper-small", 8)
    if torch.cuda.get_device_properties(0).total_memory >= 15 * 2**30:
        return Defaults("openai/whisper-small", "openai/whisper-large-v3", 8)
    return Defaults("openai/whisper-base", "openai/whisper-small", 8)
