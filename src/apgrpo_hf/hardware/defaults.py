"""Defaults that suit the machine."""

from dataclasses import dataclass

import psutil
import torch

from apgrpo_hf.hardware.devices import best_device

BATCH_SIZE = 8
PARAKEET = "nvidia/parakeet-ctc-0.6b"
_SMALL, _TURBO, _LARGE = "openai/whisper-small", "openai/whisper-large-v3-turbo", "openai/whisper-large-v3"
# A machine that is sold with 8 GB reports a little less.
_LEAST_MEMORY_FOR_LARGE_MODELS = 7 * 2**30
# Memory must not depend on the longest clips. With turbo in bfloat16, this holds about 20 s of speech.
_MOST_ACTIVATION_BYTES = 2e9


@dataclass(frozen=True)
class Defaults:
    whisper: str
    """The best that the machine can train."""
    anchor_model: str
    max_steps: int
    """The most that `adapt` spends on learning from evidence that stays as it is."""

    def downloads(self, language: str) -> list[str]:
        """What `adapt` tries. The first wins a close call: it is the better on mild speech."""
        return [self.whisper, *([PARAKEET] if language == "en" and self.whisper != _SMALL else [])]


def defaults() -> Defaults:
    if (device := best_device()).type != "cuda":
        has_room = psutil.virtual_memory().total >= _LEAST_MEMORY_FOR_LARGE_MODELS
        return Defaults(_TURBO if has_room else _SMALL, _SMALL, 200)
    if torch.cuda.get_device_properties(device).total_memory >= 22 * 2**30:
        return Defaults(_LARGE, _LARGE, 2000)
    return Defaults(_TURBO, _SMALL, 1000)


def room_for_activations(weight_bytes: int) -> float:
    """In a training step on a CPU. Half of the memory is left to the rest of the process, and the system."""
    return min(_MOST_ACTIVATION_BYTES, max(0, psutil.virtual_memory().total / 2 - weight_bytes))
