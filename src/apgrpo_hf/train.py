"""Train from a recipe.

usage: accelerate launch -m apgrpo_hf.train --config RECIPE... [--any_key value] [--dry-run]

RECIPE is a YAML file, or the name of a shipped recipe such as whisper-tiny/apgrpo.
Each overrides those before it.
Any key of a recipe can be given, or overridden, as --key value.
"""

import sys
from collections.abc import Sequence

from apgrpo_hf.cli.console import run_command
from apgrpo_hf.errors import InputError


def _train(arguments: Sequence[str]) -> None:
    from accelerate import PartialState

    from apgrpo_hf.planning.recipe import load_recipe, parse_overrides
    from apgrpo_hf.workflows.train import train

    overrides = parse_overrides(arguments)
    config = overrides.pop("config", None)
    if not isinstance(config, list):
        raise InputError("Give a recipe, as --config RECIPE.")
    train(load_recipe(config, overrides))
    PartialState().destroy_process_group()


def main(arguments: Sequence[str]) -> int:
    if "--help" in arguments or "-h" in arguments:
        print(__doc__)
        return 0
    return run_command(lambda: _train(arguments))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
