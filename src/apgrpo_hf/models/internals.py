"""The private names of our libraries that we call, in one place. Trainer's are in `training/hooks.py`.

They are why pyproject.toml gives transformers, peft and accelerate upper bounds.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch


def empty_model(model_class: Any, config: Any, **options: Any) -> Any:
    """Only the Auto classes have a public `from_config`."""
    return (getattr(model_class, "from_config", None) or model_class._from_config)(config, **options)


def frame_counts(model: Any, input_lengths: Any) -> Any:
    """How many of a Parakeet or wav2vec2 model's output frames are not padding."""
    count = getattr(model, "_get_subsampling_output_length", None) or model._get_feat_extract_output_lengths
    return count(input_lengths)


def embedding_scale(peft_layer: Any) -> Any:
    return peft_layer._get_embed_scale()


def use_one_gpu(args: Any, device: torch.device) -> None:
    """Trainer would take the first, and use the others by DataParallel, which cannot scatter our batches."""
    args._n_gpu = 1
    args._setup_devices = args.distributed_state.device = device
    torch.cuda.set_device(device)


def reset_accelerator() -> None:
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state()


@contextmanager
def without_forward_hooks(model: Any) -> Iterator[None]:
    hooks = {module: (module._forward_pre_hooks, module._forward_hooks) for module in model.modules()}
    try:
        for module in hooks:
            module._forward_pre_hooks, module._forward_hooks = OrderedDict(), OrderedDict()
        yield
    finally:
        for module, (before, after) in hooks.items():
            module._forward_pre_hooks, module._forward_hooks = before, after


def keep_deepspeed_to_gloo() -> None:
    """On a CPU it would first spend a minute compiling kernels that sum in shared memory."""
    # By its name, since `deepspeed.comm.torch` as an attribute is torch itself.
    vars(import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
