"""Adapt speech recognisers to disordered speech by reinforcement learning."""

from importlib import import_module
from typing import Any

# Imported on first use: torch takes seconds to load, and `apgrpo --help` needs none of it.
_EXPORTS = {
    "Recogniser": "inference.recogniser",
    "SpeechGRPOConfig": "training.config",
    "SpeechGRPOTrainer": "training.grpo",
    "SpeechPlaceholderConfig": "training.config",
    "SpeechPlaceholderTrainer": "training.placeholders",
    "SpeechPPOConfig": "training.config",
    "SpeechPPOTrainer": "training.ppo",
    "SpeechSelfTrainer": "training.self_training",
    "SpeechSelfTrainingConfig": "training.config",
    "SpeechSFTConfig": "training.config",
    "SpeechSFTTrainer": "training.sft",
    "adapt": "workflows.adapt",
    "load_policy": "policies.loading",
    "load_rewards": "rewards",
    "prepare": "workflows.prepare",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    if name in ("kernels", "metrics", "rewards"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
