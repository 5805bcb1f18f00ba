"""Loads a model or an adapter as the policy of its family."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer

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


def check_model(name: str, language: str, codebook: str | None = None) -> type[Policy]:
    """The family of `name`, after the checks that need no weights."""
    base = checkpoints.base_model(name)
    config = checkpoints.read_config(base)
    kind = config.get("model_type")
    is_text_model = kind not in FAMILIES and any(
        each.endswith(("ForCausalLM", "LMHeadModel")) for each in config.get("architectures") or ()
    )
    if kind not in FAMILIES and not is_text_model:
        raise InputError(
            f"{name} is a {kind} model. The supported families: Whisper, Qwen2.5-Omni and "
            f"Audio Flamingo 3 (model types {', '.join(FAMILIES)}), and causal language models."
        )
    needs_codebook = is_text_model and not checkpoints.find(name, checkpoints.CODEBOOK_SETTINGS)
    if codebook and not needs_codebook:
        raise InputError(f"{name} hears already, so it takes no other codebook. Leave that out.")
    if needs_codebook and checkpoints.is_adapter(name):
        raise InputError(f"{name} is an adapter for text. Merge it into its model first.")
    if needs_codebook and not codebook:
        raise InputError(
            f"{name} is a text model. Train it to hear, with a `codebook` from `apgrpo fit-codebook`."
        )
    module, policy = FAMILIES.get(str(kind), "causal_lm.CausalLMPolicy").split(".")
    family = getattr(import_module(f"{__package__}.{module}"), policy)
    family.check_language(base, language)
    return family


def load_processor(family: Any, name: str, codebook: str | None = None) -> Any:
    """The base model's, with whatever an adapter has changed in it."""
    base = checkpoints.base_model(name)
    if family.takes_codebook:
        processor = family.load_processor(base, codebook or name)
    else:
        processor = family.load_processor(base)
    if checkpoints.read_config(name).get("trainable_token_indices") and checkpoints.find(
        name, "tokenizer.json"
    ):
        processor.tokenizer = AutoTokenizer.from_pretrained(name)
    return processor


def load_policy(
    name: str | Path,
    language: str | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str = "cpu",
    codebook: str | Path | None = None,
) -> Policy:
    """Load a Hub id, a model's folder or a run's folder. An adapter comes ready to train further.

    Without a `dtype`, Whisper is loaded in float32 and any other model as it is stored.
    `codebook` is for a text model that has not been trained to hear yet.
    """
    name, codebook = str(name), str(codebook) if codebook else None
    summary = checkpoints.run_summary(name)
    language = language or summary.get("language", "en")
    family = check_model(name, language, codebook)
    processor = load_processor(family, name, codebook)
    base = checkpoints.portable_name(checkpoints.base_model(name))
    model = _load_weights(family, base, dtype or family.usual_dtype)
    if checkpoints.is_adapter(name):
        model = PeftModel.from_pretrained(model, name, is_trainable=True, torch_device="cpu")
    policy = family(model, processor, language)
    policy.origin = checkpoints.origin(name)
    policy.seen_takes = checkpoints.seen_takes(name) | checkpoints.seen_takes(base)
    policy.earlier_stages = summary.get("stages", [])
    return policy.to(device).eval()


def _load_weights(family: type[Policy], name: str, dtype: torch.dtype | str) -> Any:
    model, missing = load_quietly(family.model_class, name, dtype=dtype, **family.config_overrides)
    if missing:
        raise InputError(f"{name} is not a whole model: it lacks the weights {missing[0]}.")
    return model
