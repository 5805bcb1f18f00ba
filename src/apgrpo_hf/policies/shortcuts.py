"""The approximations by which a CPU runs a large model several times as fast, outside a training step."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GradientCheckpointingLayer

from apgrpo_hf.hardware import EXACT_SETTING
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu

BFLOAT16, POOLED_PADDING = "bfloat16", "pooled padding"
# That of whisper-small and wav2vec2-base. Smaller models are quick as they are, and more easily upset.
_LEAST_WIDTH = 768
_MEASURED_CTC_MODELS = ("parakeet_ctc", "wav2vec2")


def width(config: Mapping[str, Any]) -> int:
    """Of a Whisper or a CTC model."""
    encoder = config.get("encoder_config") or config.get("audio_config") or config
    return encoder.get("d_model") or encoder["hidden_size"]


def shortcuts(config: Mapping[str, Any], device: torch.device) -> list[str]:
    is_whisper, is_ctc = config["model_type"] == "whisper", config["model_type"] in _MEASURED_CTC_MODELS
    is_refused = os.environ.get(EXACT_SETTING, "0") != "0"
    if is_refused or device.type != "cpu" or not (is_whisper or is_ctc) or width(config) < _LEAST_WIDTH:
        return []
    return [BFLOAT16] * has_fast_bfloat16_cpu() + [POOLED_PADDING] * is_whisper


def round_products(model: nn.Module) -> None:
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
    # A weight that stays mapped would keep the whole file in memory.
    for weight in model.parameters():
        weight.data = weight.data if weight.dtype == torch.bfloat16 else weight.data.clone()


def _as_type(dtype: torch.dtype, module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].to(dtype)
