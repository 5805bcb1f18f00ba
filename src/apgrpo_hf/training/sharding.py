"""What DeepSpeed asks of a trainer that also samples."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import DistributedType, PartialState
from torch import nn

from apgrpo_hf.models.internals import keep_deepspeed_to_gloo, reset_accelerator, without_forward_hooks


def is_deepspeed_launch() -> bool:
    return os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"


def start_deepspeed_on_cpus(timeout: timedelta) -> None:
    """accelerate allows DeepSpeed only beside a GPU, but DeepSpeed itself runs on CPUs over gloo."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import deepspeed

    keep_deepspeed_to_gloo()
    # As TrainingArguments does, so that one process can train twice.
    reset_accelerator()
    PartialState(cpu=True, timeout=timeout).distributed_type = DistributedType.DEEPSPEED
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


@contextmanager
def whole_weights(model: nn.Module, *, to_change: bool = False) -> Iterator[None]:
    """Under ZeRO-3, gather the weights, so that each process can work at its own pace. All must enter.

    Fetching each layer for each token would be slow, and would hang as soon as one process ran out of text.
    With `to_change`, what the first process writes into the trainable weights is kept.
    """
    sharded = [weight for weight in model.parameters() if hasattr(weight, "ds_id")]
    if not sharded:
        yield
        return
    from deepspeed import zero

    if to_change:
        with zero.GatheredParameters([weight for weight in sharded if weight.requires_grad], modifier_rank=0):
            yield
        return
    # DeepSpeed's hooks would shard each layer again as soon as it had run.
    with zero.GatheredParameters(sharded), torch.no_grad(), without_forward_hooks(model):
        yield
