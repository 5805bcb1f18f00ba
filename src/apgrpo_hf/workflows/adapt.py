"""`apgrpo adapt`."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.collecting import read_metrics
from apgrpo_hf.evaluation.measuring import EvaluateOptions
from apgrpo_hf.evaluation.report import EVALUATION
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.hardware.defaults import defaults
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import RUN, SUMMARY, Run, model_files, require_apart, seen_takes
from apgrpo_hf.planning.adaptation import Adaptation, evidence_models
from apgrpo_hf.planning.plan import holds_run
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.preparation.building import PrepareOptions, as_names
from apgrpo_hf.workflows.evaluate import evaluate
from apgrpo_hf.workflows.prepare import write_dataset
from apgrpo_hf.workflows.train import train

# Version 1 marked a stopped run with this file, and did not say of what.
_ADAPTATION = Contents("adaptation", unrecorded=lambda folder: [".adapt-unfinished"])

logger = logging.getLogger(__name__)


class Adapted(NamedTuple):
    model: Path
    findings: list[str]
    metrics: dict[str, Any]


def adapt(
    folder: str | Path,
    output: str | Path,
    *,
    model: str | Path | None = None,
    anchor_model: str | Sequence[str] | None = None,
    ctc_model: str | None = None,
    language: str = "en",
    seed: int = 0,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
    **recipe_keys: Any,
) -> Adapted:
    """Turn a folder of recordings into an adapter and a report, as `apgrpo adapt` does.

    A call that was stopped goes on from where it was.

    Args:
        folder: The recordings, with or without transcripts.
        output: The folder to write. It will hold the speaker's audio and words.
        model: The model to adapt: a Hub id or a folder. By default one that suits the machine.
        anchor_model: The model that finds the clear words, or several that must agree on them.
        ctc_model: The CTC model that hears letters, sub-words or phonemes.
        language: A code such as `en`.
        seed: Of the splits and of training.
        embed_audio: Put the shown clips' audio into the report.
        overwrite: Replace an earlier result in `output`.
        notes: Sentences to open the report with.
        recipe_keys: Keys that override each stage's recipe, such as `max_steps`.

    Returns:
        The adapted `model`'s folder, the report's `findings` in sentences, and the `metrics` of metrics.json.

    Example:
        ```python
        from apgrpo_hf import Recogniser, adapt

        result = adapt("recordings", "runs/mine", model="nvidia/parakeet-ctc-0.6b", max_steps=2)
        print(*result.findings, sep="\\n")
        print(Recogniser(result.model)("recordings/clip00.wav"))
        ```
    """
    folder, output, model = Path(folder), Path(output), str(model or defaults().model)
    source = PolicySource(model, language)
    for inside in (output, *output.glob("stages/*")):
        require_apart(inside, source.checkpoint)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    usual_anchor_model, usual_ctc_model = evidence_models(source)
    preparation = PrepareOptions(
        seed=seed,
        language=language,
        anchor_models=as_names(anchor_model or usual_anchor_model),
        ctc_model=ctc_model or usual_ctc_model,
        for_training=True,
    )
    with adapting(folder, output, overwrite=overwrite) as job:
        manifest = write_dataset("folder", folder, output / "dataset", preparation, overwrite=True)
        adaptation = Adaptation.of(source, PreparedDataset.open(output / "dataset"), seed)
        logger.info(adaptation.describe())
        last_stage = _train(adaptation, model, output, recipe_keys)
        # The earlier result is about to go, so from here on the same command needs no --overwrite.
        job.note_job(str(folder.resolve()))
        run = _take_over(last_stage, output, len(adaptation.clips))
        notes = [
            *notes,
            *(f"{count} {label}: see dataset/problems.jsonl." for label, count in manifest.problems.items()),
            adaptation.describe(),
            *(f"{stage.title}: {stage.verdict}" for stage in run.stages[-len(adaptation.clips) :]),
        ]
        options = EvaluateOptions(baseline=model)
        findings = evaluate(
            str(output),
            output / "dataset",
            output,
            options,
            embed_audio=embed_audio,
            overwrite=True,
            notes=notes,
        )
        with OutputFolder(output, RUN).claimed(may_be_used=True) as own:
            write_card(own, metrics := read_metrics(output))
    return Adapted(output, findings, metrics)


@contextmanager
def adapting(folder: Path, output: Path, *, overwrite: bool) -> Iterator[OutputFolder]:
    """Hold `output`. If the work inside is stopped, only the same recordings may go on there unasked."""
    job, recordings = OutputFolder(output, _ADAPTATION), str(folder.resolve())
    is_stopped = job.job == recordings or bool(job.own())
    remedy = f"pass --overwrite to give up the stopped run on {job.job}" if job.job else "pass --overwrite"
    with job.claimed(may_be_used=overwrite or is_stopped, remedy=remedy):
        for contents in (RUN, EVALUATION):
            OutputFolder(output, contents).require_room()
        # On a finished result, the note would let a later run replace it unasked.
        if not (output / SUMMARY).exists():
            job.note_job(recordings)
        yield job
        job.remove()
        job.note_job(None)


def _train(adaptation: Adaptation, start: str, output: Path, overrides: dict[str, Any]) -> Path:
    """Gives the last stage's folder."""
    for stage in adaptation.clips:
        folder = output / "stages" / stage
        recipe = adaptation.recipe(stage, start, folder, overrides)
        if not (holds_run(recipe) and (folder / SUMMARY).exists()):
            train(recipe, print_logs=False)
        start = str(folder)
    return folder


def _take_over(last_stage: Path, output: Path, stages: int) -> Run:
    """Make `output` itself a model. An earlier report goes first, since it is about another adapter."""
    run = Run.read(Checkpoint(str(last_stage)))
    assert run is not None
    verdicts = [stage.helped for stage in run.stages[-stages:]]
    run = replace(run, helped=any(verdicts) or (None if None in verdicts else False))
    OutputFolder(output, EVALUATION).remove()
    with OutputFolder(output, RUN).claimed(may_be_used=True) as own:
        own.remove([SUMMARY, *own.own()])
        for path in model_files(last_stage):
            shutil.copyfile(path, own.file(path.name))
        run.write(own, seen_takes(last_stage))
    return run
