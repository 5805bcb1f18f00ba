"""Loads a `transformers` model, and leaves it to the caller to judge what the checkpoint lacks."""

from typing import Any

from transformers import logging


def load_quietly(model_class: Any, name: str, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the sorted names of the weights that were not in the checkpoint.

    transformers only warns of those, among warnings of weights that we leave out on purpose.
    """
    from transformers.integrations.deepspeed import unset_hf_deepspeed_config

    # Under ZeRO-3, transformers would shard the weights as they load. They are wanted whole: a policy's to
    # copy its reference from, and any other model's because DeepSpeed never runs it.
    unset_hf_deepspeed_config()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    finally:
        logging.set_verbosity(verbosity)
    # A speech encoder's mask is used only to train it.
    return model, sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key)
