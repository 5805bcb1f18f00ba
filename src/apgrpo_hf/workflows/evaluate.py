"""`apgrpo evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.evaluation.measuring import EvaluateOptions, Measurement
from apgrpo_hf.evaluation.report import EVALUATION, write_results
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import Lineage


def evaluate(
    model: str,
    dataset: Path,
    folder: Path,
    options: EvaluateOptions,
    *,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write metrics, predictions and the report, and return the findings."""
    with OutputFolder(folder, EVALUATION).claimed(may_be_used=overwrite) as output:
        measurement = Measurement(model, PreparedDataset.open(dataset), options)
        comparison = measurement.run()
        stages = Lineage.of(Checkpoint(model)).stages
        flac_of = measurement.flac_of if embed_audio else None
        return write_results(comparison, output, [*notes, *measurement.notes], stages, flac_of)
