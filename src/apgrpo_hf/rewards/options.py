"""Checks the options that a recipe gives a reward."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from apgrpo_hf.errors import InputError

_FRACTIONS = ("confidence", "similarity")


def check_options(name: str, factory: Callable[..., Any], options: Any) -> None:
    """A reward's options are its factory's keyword-only parameters, and all are numbers."""
    parameters = inspect.signature(factory).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if not isinstance(options, dict):
        raise InputError(f"reward_settings: {name!r} must map option names to numbers.")
    for option, value in options.items():
        if option not in known:
            raise InputError(
                f"The reward {name!r} has no option {option!r}. It has: {', '.join(known) or 'none'}."
            )
        is_number = isinstance(value, int | float) and math.isfinite(value)
        if (
            not is_number
            or value < 0
            or (option in _FRACTIONS and value > 1)
            or (option == "gamma" and not value)
        ):
            raise InputError(f"The reward {name!r} cannot take {option}: {value!r}.")
