"""`apgrpo pool`."""

from collections.abc import Sequence
from pathlib import Path

from apgrpo_hf.evaluation.collecting import pool_folds
from apgrpo_hf.evaluation.report import EVALUATION, write_results
from apgrpo_hf.files.outputs import OutputFolder


def pool(folds: Sequence[Path], folder: Path, *, overwrite: bool = False) -> list[str]:
    may_be_used = overwrite and folder.resolve() not in map(Path.resolve, folds)
    remedy = "pass --overwrite, unless it is one of the folds"
    with OutputFolder(folder, EVALUATION).claimed(may_be_used=may_be_used, remedy=remedy) as output:
        return write_results(pool_folds(folds), output, [f"Pooled over {len(folds)} folds."])
