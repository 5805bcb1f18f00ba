"""Defaults that suit the machine."""

import os
from dataclasses import dataclass

import psutil
import torch

from apgrpo_hf import checkpoints

BATCH_SIZE = 8
_BEST_ANCHOR_MODEL = "openai/whisper-large-v3"
_WHISPER_SMALL_WIDTH = 768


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
        return Defaults("openai/whisper-small", _BEST_ANCHOR_MODEL, 2000)
    return Defaults("openai/whisper-base", "openai/whisper-small", 1000)


def anchor_model_for(model: str) -> str:
    """A larger one, where there is one: the policy learns what its anchor model hears better."""
    config = checkpoints.read_config(checkpoints.base_model(model))
    is_below_small = config["model_type"] == "whisper" and config["d_model"] < _WHISPER_SMALL_WIDTH
    return defaults().anchor_model if is_below_small else _BEST_ANCHOR_MODEL


def has_fast_bfloat16_cpu() -> bool:
    """Such a CPU trains twice as fast in bfloat16, and any other far more slowly."""
    features = torch.cpu.get_capabilities()
    return not torch.accelerator.is_available() and any(map(features.get, ("avx512_bf16", "amx_bf16")))


def set_training_threads(threads: int | None) -> None:
    """`accelerate launch` gives each process one thread, which suits a GPU and leaves a laptop idle."""
    is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    if threads is None and is_launched and os.environ.get("OMP_NUM_THREADS") == "1":
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores = min(psutil.cpu_count(logical=False) or allowed, allowed)
        threads = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if threads is not None:
        torch.set_num_threads(threads)
