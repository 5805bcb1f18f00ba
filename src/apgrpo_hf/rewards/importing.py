"""A user's own reward, named in a recipe as `module:function`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from apgrpo_hf.errors import InputError


def import_reward(name: str) -> Callable[..., Any]:
    # `python -m` looks in the working folder by itself, and an installed command does not.
    sys.path.append(str(Path.cwd()))
    try:
        reward = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The reward {name} cannot be imported: {error}") from error
    finally:
        sys.path.pop()
    if not callable(reward) or isinstance(reward, type):
        raise InputError(f"The reward {name} must be a function `f(completions, **columns)`.")
    return reward
