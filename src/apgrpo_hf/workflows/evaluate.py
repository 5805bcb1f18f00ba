"""`apgrpo evaluate`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from apgrpo_hf.dataset.fetching import dataset_folder
from apgrpo_hf.dataset.manifest import MANIFEST
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.dataset.writing import DATASET
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.measuring import EvaluateOptions, Measurement
from apgrpo_hf.evaluation.report import EVALUATION, write_results
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import Lineage
from apgrpo_hf.preparation.building import PrepareOptions
from apgrpo_hf.spelling.phrases import phrases_file
from apgrpo_hf.workflows.prepare import write_dataset


def evaluate(
    model: str,
    dataset: Path,
    folder: Path,
    options: EvaluateOptions,
    *,
    language: str | None = None,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write metrics, predictions and the report, and return the findings. `dataset` may be of recordings."""
    with OutputFolder(folder, EVALUATION).claimed(may_be_used=overwrite) as output, ExitStack() as stack:
        dataset = dataset_folder(dataset)
        if dataset.is_dir() and not ((dataset / MANIFEST).exists() or OutputFolder(dataset, DATASET).own()):
            # Beside the results, so that the copy of the audio is no less private than they are.
            scratch = Path(stack.enter_context(TemporaryDirectory(dir=folder, prefix=".")), "dataset")
            if options.phrases is None:
                options = replace(options, phrases=phrases_file(dataset))
            language = language or Lineage.of(Checkpoint(model)).language
            preparation = PrepareOptions(protocol="all-test", language=language, evidence=False)
            problems = write_dataset("folder", dataset, scratch, preparation).problems
            notes, dataset = [*notes, *(f"{count} {label}." for label, count in problems.items())], scratch
        prepared = PreparedDataset.open(dataset)
        if language not in (None, prepared.manifest.language):
            raise InputError(f"{dataset} was prepared in the language {prepared.manifest.language!r}.")
        measurement = Measurement(model, prepared, options)
        comparison = measurement.run()
        stages = Lineage.of(Checkpoint(model)).stages
        flac_of = measurement.flac_of if embed_audio else None
        return write_results(comparison, output, [*notes, *measurement.notes], stages, flac_of)
