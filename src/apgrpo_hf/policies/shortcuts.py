"""The approximations by which a CPU runs a large model several times as fast, outside a training step."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, nn
from transformers import GradientCheckpointingLayer

from apgrpo_hf.hardware import EXACT_SETTING
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu
from apgrpo_hf.models.memory import release_freed_memory
from apgrpo_hf.policies.packing import can_pack, pack_linear_layers

BFLOAT16, POOLED_PADDING = "bfloat16", "pooled padding"
# That of whisper-small and wav2vec2-base. Smaller models are quick as they are, and more easily upset.
_LEAST_WIDTH = 768


def width(config: Mapping[str, Any]) -> int:
    """Of a Whisper or a CTC model."""
    encoder = config.get("encoder_config") or config.get("audio_config") or config
    return encoder.get("d_model") or encoder["hidden_size"]


def is_large_on_a_cpu(config: Mapping[str, Any], device: torch.device) -> bool:
    is_measured = config["model_type"] in ("whisper", "parakeet_ctc", "wav2vec2")
    return device.type == "cpu" and is_measured and width(config) >= _LEAST_WIDTH


def shortcuts(config: Mapping[str, Any], device: torch.device) -> list[str]:
    if os.environ.get(EXACT_SETTING, "0") != "0" or not is_large_on_a_cpu(config, device):
        return []
    return [BFLOAT16] * has_fast_bfloat16_cpu() + [POOLED_PADDING] * (config["model_type"] == "whisper")


def frozen(model: Any, *, is_rounded: bool) -> Any:
    """A loaded model or adapter in its fastest form, which can only be run."""
    model.requires_grad_(False)
    # Merged, an adapter costs no time. That comes before the rounding, which would undo its small changes.
    if isinstance(model, PeftModel) and (is_rounded or model.dtype == torch.float32):
        model = model.merge_and_unload(safe_merge=True)
    if is_rounded and model.config.model_type == "whisper":
        model.bfloat16()
    elif is_rounded:
        _round_products(model)
    if is_large_on_a_cpu(model.config.to_dict(), model.device):
        if can_pack():
            pack_linear_layers(model)
        # A weight that stays mapped would keep the whole file in memory.
        for weight in model.parameters():
            weight.data = weight.data.clone()
        release_freed_memory()
    return model


def _round_products(model: nn.Module) -> None:
    """Multiply in bfloat16 inside a CTC model's layers. The sums between them, and its head, stay exact.

    Wholly in bfloat16, Parakeet strays 17 times as far from its exact posteriors, and is hardly faster.
    """
    layers = nn.ModuleList(each for each in model.modules() if isinstance(each, GradientCheckpointingLayer))
    for module in layers.modules():
        if isinstance(module, nn.Linear | nn.Conv1d):
            module.bfloat16()
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d):
            module.register_forward_pre_hook(partial(_as_type, module.weight.dtype))


def _as_type(dtype: torch.dtype, module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].to(dtype)
