"""The approximations by which a CPU runs a large model several times as fast, outside a training step."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

from apgrpo_hf.hardware import EXACT_SETTING
from apgrpo_hf.hardware.devices import has_fast_bfloat16_cpu

BFLOAT16, POOLED_PADDING = "bfloat16", "pooled padding"
# That of whisper-small and wav2vec2-base. Smaller models are quick as they are, and more easily upset.
_LEAST_WIDTH = 768


def width(config: Mapping[str, Any]) -> int:
    """Of a Whisper or a CTC model."""
    encoder = config.get("encoder_config") or config.get("audio_config") or config
    return encoder.get("d_model") or encoder["hidden_size"]


def shortcuts(config: Mapping[str, Any], device: torch.device) -> list[str]:
    is_whisper, is_ctc = (
        config["model_type"] == "whisper",
        config["model_type"] in MODEL_FOR_CTC_MAPPING_NAMES,
    )
    is_refused = os.environ.get(EXACT_SETTING, "0") != "0"
    if is_refused or device.type != "cpu" or not (is_whisper or is_ctc) or width(config) < _LEAST_WIDTH:
        return []
    return [BFLOAT16] * has_fast_bfloat16_cpu() + [POOLED_PADDING] * is_whisper
