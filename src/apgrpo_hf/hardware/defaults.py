"""Defaults that suit the machine."""

from dataclasses import dataclass

import torch

BATCH_SIZE = 8
BEST_ANCHOR_MODEL = "openai/whisper-large-v3"


@dataclass(frozen=True)
class Defaults:
    model: str
    anchor_model: str
    max_steps: int
    """The most that `adapt` spends on a stage of training."""


def defaults() -> Defaults:
    if not torch.cuda.is_available():
        return Defaults("openai/whisper-tiny", "openai/whisper-small", 200)
    if torch.cuda.get_device_properties(0).total_memory >= 22 * 2**30:
        return Defaults("openai/whisper-small", BEST_ANCHOR_MODEL, 2000)
    return Defaults("openai/whisper-base", "openai/whisper-small", 1000)
