"""Loads a model or an adapter as the policy of its family."""

import json
from pathlib import Path

import torch
from peft import PeftModel

from apgrpo_hf import checkpoints
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.whisper import WhisperPolicy

FAMILIES: dict[str, type[Policy]] = {"whisper": WhisperPolicy}


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def check_model(name: str, language: str) -> type[Policy]:
    """The family of `name`, after the checks that need no weights."""
    base = checkpoints.base_model(name)
    model_type = checkpoints.read_config(base).get("model_type")
    if model_type not in FAMILIES:
        raise InputError(f"{name} is a {model_type} model. The supported families: {', '.join(FAMILIES)}.")
    FAMILIES[model_type].check_language(base, language)
    return FAMILIES[model_type]


def trained_language(name: str) -> str:
    """The language that a run's folder was trained on; English for any other model."""
    summary = Path(name) / checkpoints.RUN_SUMMARY
    return json.loads(summary.read_text(encoding="utf-8"))["language"] if summary.is_file() else "en"


def load_policy(
    name: str | Path,
    language: str | None = None,
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Policy:
    """Load a Hub id, a model's folder or a run's folder. An adapter comes ready to train further."""
    name = str(name)
    language = language or trained_language(name)
    family = check_model(name, language)
    model, processor = family.load_parts(checkpoints.portable_name(checkpoints.base_model(name)), dtype)
    if checkpoints.is_adapter(name):
        model = PeftModel.from_pretrained(model, name, is_trainable=True, torch_device="cpu")
    return family(model, processor, language).to(device).eval()
