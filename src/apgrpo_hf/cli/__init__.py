"""The `apgrpo` command. Anything heavy is imported once a command runs, so that --help is quick."""

from collections.abc import Sequence

from apgrpo_hf.cli.arguments import build_parser
from apgrpo_hf.cli.console import run_command


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = build_parser().parse_args(arguments)
    return run_command(lambda: parsed.command(parsed))
