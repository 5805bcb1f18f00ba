"""What this machine can compute on."""

import os

import psutil
import torch

from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware import DEVICE_SETTING


def best_device() -> torch.device:
    """Any other than these two is untested, and must be asked for."""
    name = os.environ.get(DEVICE_SETTING) or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is no device. Give one such as cpu, cuda, cuda:1 or mps.") from error
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device.type not in ("cpu", accelerator and accelerator.type):
        raise InputError(f"torch sees no {device.type} device here.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    if device.type == "cuda" and device.index >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no {device} here: the last GPU is cuda:{count - 1}.")
    return device


def describe_device(device: torch.device, processes: int) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"the {device.type.upper()}"
    return name + f", in {processes} processes" * (processes > 1)


def has_fast_bfloat16_cpu() -> bool:
    """Such a CPU trains twice as fast in bfloat16, and any other far more slowly."""
    features = torch.cpu.get_capabilities()
    # ATEN_CPU_CAPABILITY can hold torch to older instructions than the processor has.
    may_use_them = best_device().type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return may_use_them and any(map(features.get, ("avx512_bf16", "amx_bf16")))


def set_training_threads(threads: int | None) -> None:
    """`accelerate launch` gives each process one thread, which suits a GPU and leaves a laptop idle."""
    is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    if threads is None and is_launched and os.environ.get("OMP_NUM_THREADS") == "1":
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores = min(psutil.cpu_count(logical=False) or allowed, allowed)
        threads = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if threads is not None:
        torch.set_num_threads(threads)
