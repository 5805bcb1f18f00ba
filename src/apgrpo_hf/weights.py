"""Loads a `transformers` model, and leaves it to the caller to judge what the checkpoint lacks."""

from typing import Any

from transformers import logging


def load_quietly(model_class: Any, name: str, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the sorted names of the weights that were not in the checkpoint.

    transformers only warns of those, among warnings of weights that we leave out on purpose.
    """
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    finally:
        logging.set_verbosity(verbosity)
    return model, sorted(report["missing_keys"])
