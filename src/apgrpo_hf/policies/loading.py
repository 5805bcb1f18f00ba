"""Loads a model or an adapter as the policy of its family."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from apgrpo_hf import checkpoints
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.weights import load_quietly

# By `model_type`. A family's model code takes seconds to import, so it waits until it is wanted.
FAMILIES = {
    "whisper": "whisper.WhisperPolicy",
    "qwen2_5_omni": "qwen_omni.QwenOmniPolicy",
    "qwen2_5_omni_thinker": "qwen_omni.QwenOmniPolicy",
    "audioflamingo3": "audio_flamingo.AudioFlamingoPolicy",
}


def best_device() -> torch.device:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type == "cuda":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return device


def check_model(name: str, language: str) -> type[Policy]:
    """The family of `name`, after the checks that need no weights."""
    base = checkpoints.base_model(name)
    model_type = checkpoints.read_config(base).get("model_type")
    if model_type not in FAMILIES:
        raise InputError(
            f"{name} is a {model_type} model. The supported families: Whisper, Qwen2.5-Omni and "
            f"Audio Flamingo 3 (model types {', '.join(FAMILIES)})."
        )
    module, policy = FAMILIES[model_type].split(".")
    family = getattr(import_module(f"{__package__}.{module}"), policy)
    family.check_language(base, language)
    return family


def load_policy(
    name: str | Path,
    language: str | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str = "cpu",
) -> Policy:
    """Load a Hub id, a model's folder or a run's folder. An adapter comes ready to train further.

    Without a `dtype`, Whisper is loaded in float32 and an audio language model as it is stored.
    """
    name = str(name)
    summary = checkpoints.run_summary(name)
    language = language or summary.get("language", "en")
    family = check_model(name, language)
    base = checkpoints.portable_name(checkpoints.base_model(name))
    model = _load_weights(family, base, dtype or family.usual_dtype)
    processor = family.load_processor(base)
    if checkpoints.is_adapter(name):
        model = PeftModel.from_pretrained(model, name, is_trainable=True, torch_device="cpu")
        if model.peft_config["default"].trainable_token_indices and checkpoints.find(name, "tokenizer.json"):
            processor.tokenizer = AutoTokenizer.from_pretrained(name)
    policy = family(model, processor, language)
    policy.origin = checkpoints.origin(name)
    policy.seen_takes = checkpoints.seen_takes(name) | checkpoints.seen_takes(base)
    policy.earlier_stages = summary.get("stages", [])
    return policy.to(device).eval()


def _load_weights(family: type[Policy], name: str, dtype: torch.dtype | str) -> Any:
    # Under ZeRO-3, transformers would shard the weights as they load, before the reference can be copied.
    unset_hf_deepspeed_config()
    model, missing = load_quietly(family.model_class, name, dtype=dtype, **family.config_overrides)
    if missing:
        raise InputError(f"{name} is not a whole model: it lacks the weights {missing[0]}.")
    return model
