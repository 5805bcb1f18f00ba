"""What this machine can compute on."""

import os

import psutil
import torch


def best_device() -> torch.device:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type == "cuda":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return device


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
