"""Reads labels of whether transcripts keep their meaning, and measures scores against them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apgrpo_hf.errors import InputError
from apgrpo_hf.files.tables import Columns, read_table
from apgrpo_hf.metrics.word_errors import count_word_errors

_NAMES = {"reference": "reference", "transcript": "transcript", "prediction": "transcript"}
_TABLE = Columns(_NAMES | {"kept": "kept", "label": "kept"}, required=["reference", "kept"])
_IS_KEPT = dict.fromkeys(("1", "yes", "true"), True) | dict.fromkeys(("0", "no", "false"), False)


class LabelledPair(NamedTuple):
    reference: str
    transcript: str
    kept: bool


def read_labelled_pairs(path: Path) -> list[LabelledPair]:
    header, rows = read_table(path, _TABLE)
    if "transcript" not in map(_TABLE.name, header):
        raise InputError(f"{path}: no header with `transcript`.")
    pairs = []
    for place, row in rows:
        # A spreadsheet may give a whole number decimals.
        if (kept := _IS_KEPT.get(re.sub(r"[.,]0+$", "", row["kept"].casefold()))) is None:
            raise InputError(f"{place}: `kept` must be yes or no, or 1 or 0, not {row['kept']!r}.")
        pairs.append(LabelledPair(row["reference"], row.get("transcript", ""), kept))
    return pairs


def auc(pairs: Sequence[LabelledPair], scores: np.ndarray) -> float:
    """How often a transcript that keeps its meaning scores above one that does not."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score([pair.kept for pair in pairs], scores))


def wer_scores(pairs: Sequence[LabelledPair], language: str) -> np.ndarray:
    counts = count_word_errors(
        [pair.reference for pair in pairs], [pair.transcript for pair in pairs], language
    )
    return -counts.by_clip
