"""The `apgrpo` command. Anything heavy is imported once a command runs, so that --help is quick."""

import os
from argparse import Namespace
from collections.abc import Sequence

from apgrpo_hf.cli import commands
from apgrpo_hf.cli.arguments import build_parser
from apgrpo_hf.cli.console import run_command
from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware import DEVICE_SETTING, EXACT_SETTING


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = build_parser().parse_args(arguments)
    if device := getattr(parsed, "device", None):
        os.environ[DEVICE_SETTING] = device
    if getattr(parsed, "exact", False):
        os.environ[EXACT_SETTING] = "1"
    return run_command(lambda: _run(parsed))


def _run(parsed: Namespace) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        parsed.command(parsed)
    elif parsed.command in (commands.prepare, commands.evaluate, commands.tokenize):
        from apgrpo_hf.hardware.team import lead_or_serve

        lead_or_serve(lambda: parsed.command(parsed))
    else:
        raise InputError("Of these commands, only prepare, evaluate and tokenize run on several processes.")
