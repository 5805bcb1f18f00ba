"""Checks the options that a recipe gives a reward."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from apgrpo_hf.errors import InputError

_FRACTIONS = ("confidence", "similarity", "alpha")


def check_options(name: str, factory: Callable[..., Any], options: Any) -> None:
    """A reward's options are its factory's keyword-only parameters, each of its default's kind."""
    parameters = inspect.signature(factory).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    if not isinstance(options, dict):
        raise InputError(f"reward_settings: {name!r} must map option names to values.")
    for option, value in options.items():
        if option not in defaults:
            raise InputError(
                f"The reward {name!r} has no option {option!r}. It has: {', '.join(defaults) or 'none'}."
            )
        if not _is_valid(option, value, defaults[option]):
            raise InputError(f"The reward {name!r} cannot take {option}: {value!r}.")


def _is_valid(option: str, value: Any, default: Any) -> bool:
    if isinstance(default, str | bool):
        return isinstance(value, type(default))
    if isinstance(default, int) and not isinstance(value, int):
        return False
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        return False
    return value <= 1 or option not in _FRACTIONS
