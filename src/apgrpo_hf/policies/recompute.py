"""Gradient checkpointing for layers that we run ourselves."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def run_layer(layer: Any, run: Callable[..., Tensor], *inputs: Tensor, lacks_room: bool = False) -> Tensor:
    if (layer.gradient_checkpointing or lacks_room) and torch.is_grad_enabled():
        return checkpoint(run, *inputs, use_reentrant=False)
    return run(*inputs)
