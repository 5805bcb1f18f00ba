"""Plain functions of text and counts, and the folders that `evaluate.load` takes."""

from pathlib import Path

from apgrpo_hf.errors import InputError
from apgrpo_hf.metrics.intervals import paired_interval
from apgrpo_hf.metrics.loops import is_looping
from apgrpo_hf.metrics.normaliser import normalise
from apgrpo_hf.metrics.word_errors import WordErrors, count_word_errors

__all__ = ["NAMES", "WordErrors", "count_word_errors", "is_looping", "normalise", "paired_interval", "path"]
NAMES = ("reconstruction", "anchor_coverage", "sap_wer", "ras", "meaning_preservation")


def path(name: str) -> str:
    """The folder of a metric, for `evaluate.load`."""
    if name not in NAMES:
        raise InputError(f"Unknown metric {name!r}. The metrics: {', '.join(NAMES)}.")
    return str(Path(__file__).parent / "folders" / name)
