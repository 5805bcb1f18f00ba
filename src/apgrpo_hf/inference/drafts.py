"""Writes a transcript for each recording into a folder, and never over a person's words."""

from collections.abc import Sequence
from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import OutputFolder


def draft_names(
    paths: Sequence[Path], output: OutputFolder, form: str, *, overwrite: bool
) -> dict[Path, str]:
    """Each recording's file in `output`, once all of them are known to be free."""
    names = {path: f"{path.stem}.{form.replace('text', 'txt')}" for path in paths}
    sources: dict[str, Path] = {}
    replaceable = output.unedited()
    for path, name in names.items():
        target = output.path / name
        if (other := sources.setdefault(name.casefold(), path)) != path:
            raise InputError(f"{other} and {path} would both be written to {target}.")
        if target.exists() and name not in replaceable:
            raise InputError(
                f"{target} exists, and is not a model's unedited transcript, so it is never replaced. "
                "Choose another --output-dir."
            )
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Choose another --output-dir, or pass --overwrite.")
    return names
