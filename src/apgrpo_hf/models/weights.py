"""Loads a `transformers` model whole, or not at all."""

import gc
from typing import Any
from weakref import WeakSet

from safetensors import SafetensorError
from transformers import logging

from apgrpo_hf.errors import InputError
from apgrpo_hf.models.memory import release_freed_memory

# A speech encoder's mask is used only to pretrain it.
PRETRAINING_MASK = "masked_spec_embed"
_LARGE = 10**8
_large_models: WeakSet = WeakSet()


def keep_weights_whole() -> None:
    """Under ZeRO-3, transformers and PEFT would shard weights as they are made.

    They are wanted whole: a policy's to copy its reference from, and any other model's because DeepSpeed
    never runs it.
    """
    from transformers.integrations.deepspeed import unset_hf_deepspeed_config

    unset_hf_deepspeed_config()


def load_model(model_class: Any, name: str, *, unused: tuple[str, ...] = (), **options: Any) -> Any:
    """transformers would only warn of a missing weight, and make it random. Those in `unused` may be."""
    keep_weights_whole()
    if _large_models:
        # One that is no longer used may refer to itself, and would lie in memory beside this one.
        gc.collect()
    release_freed_memory()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise InputError(f"Cannot load the weights of {name}: {str(error).splitlines()[0]}") from error
    finally:
        logging.set_verbosity(verbosity)
    for key in sorted(report["missing_keys"]):
        if not any(part in key for part in (PRETRAINING_MASK, *unused)):
            raise InputError(f"{name} is not a whole model of its kind: it lacks the weights {key}.")
    # Even one counter that stays mapped keeps the whole file in memory, beside weights in another dtype.
    for module in model.modules():
        for key, buffer in module.named_buffers(recurse=False):
            setattr(module, key, buffer.clone())
    if model.num_parameters() > _LARGE:
        _large_models.add(model)
    return model
