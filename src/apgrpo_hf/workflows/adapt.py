"""`apgrpo adapt`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from apgrpo_hf.corpora.folder import gives_splits
from apgrpo_hf.corpora.records import Clip
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation.collecting import read_metrics
from apgrpo_hf.evaluation.comparison import MODEL, Comparison
from apgrpo_hf.evaluation.measuring import EvaluateOptions
from apgrpo_hf.evaluation.report import EVALUATION, write_results
from apgrpo_hf.files.outputs import Contents, OutputFolder
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import (
    RUN,
    SUMMARY,
    Lineage,
    Stage,
    require_apart,
    weights_digest,
)
from apgrpo_hf.planning.adaptation import Adaptation, StagePlan
from apgrpo_hf.planning.casting import Casting
from apgrpo_hf.planning.contest import Contest
from apgrpo_hf.planning.plan import holds_run
from apgrpo_hf.planning.recipe import read_recipe
from apgrpo_hf.planning.succession import EARLIER_MODELS, MEASURED, PREVIOUS, Succession, earlier_places
from apgrpo_hf.preparation.building import PrepareOptions, as_names
from apgrpo_hf.spelling.phrases import keep_phrases, phrases_to_keep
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
    recipe: str | None = None,
    embed_audio: bool = False,
    overwrite: bool = False,
    notes: Sequence[str] = (),
    **recipe_keys: Any,
) -> Adapted:
    """Turn a folder of recordings into an adapter and a report, as `apgrpo adapt` does.

    A call that was stopped goes on from where it was. With `overwrite` and new recordings or transcripts,
    the model in `output` stays if the new one does worse.

    Args:
        folder: The recordings, with or without transcripts.
        output: The folder to write. It will hold the speaker's audio and words.
        model: The model to adapt: a Hub id or a folder. By default the best download for the speaker.
        anchor_model: The model that finds the clear words, or several that must agree on them.
        ctc_model: The CTC model that hears letters, sub-words or phonemes.
        language: A code such as `en`.
        seed: Of the splits and of training.
        recipe: A name or a file, in place of the recipe for learning without transcripts.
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
    folder, output = Path(folder), Path(output)
    casting = Casting(str(model) if model else None, as_names(anchor_model), language, seed)
    for inside, source in product(
        (output, output / MEASURED, output / PREVIOUS, *output.glob("stages/*")), casting.candidates.values()
    ):
        require_apart(inside, source.checkpoint)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    if recipe:
        read_recipe(recipe)
    phrases = phrases_to_keep(folder, output)
    with adapting(folder, output, overwrite=overwrite) as job:
        planner = _Planner(
            casting, ctc_model or casting.ctc_model(), recipe, recipe_keys, gives_splits(folder), seed
        )
        options = planner.options(language, output / "dataset")
        manifest = write_dataset("folder", folder, output / "dataset", options, overwrite=True)
        adaptation, trainer = planner.adaptation, _Trainer(planner.adaptation, output)
        trained = trainer.train(adaptation.stages, casting.winner.model)
        dataset = PreparedDataset.open(output / "dataset")
        succession = Succession(output, dataset, casting.candidates.values())
        contest = Contest(
            dataset,
            EvaluateOptions(baseline=casting.winner.model, downloads=casting.losers, phrases=phrases or ()),
        )
        outcome = contest.best_of(trained, succession.rival, output / "stages/download")
        notes = [
            *notes,
            *(f"{count} {label}: see dataset/problems.jsonl." for label, count in manifest.problems.items()),
            casting.describe(),
            adaptation.describe(),
            *trainer.verdicts(),
            *outcome.reasons,
        ]
        measurement, comparison, best = outcome.measurement, outcome.comparison, outcome.model
        helped = trainer.helped(comparison) if best == trained else False
        if best == trained and adaptation.final_fit:
            best = trainer.train([adaptation.final_fit], str(trained))
        # The earlier result is about to go, so from here on the same command needs no --overwrite.
        job.note_job(str(folder.resolve()))
        if best != succession.rival:
            succession.take_over(best, outcome.model, helped)
        keep_phrases(phrases, output)
        comparison.systems[MODEL] |= {"model": str(output), "adapter_digest": weights_digest(output)}
        if (output / MEASURED).exists():
            comparison.systems[MODEL]["before_final_fit"] = True
        stages = Lineage.of(Checkpoint(str(output))).stages
        with OutputFolder(output, EVALUATION).claimed(may_be_used=True) as own:
            flac_of = measurement.flac_of if embed_audio else None
            findings = write_results(comparison, own, [*notes, *measurement.notes], stages, flac_of)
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
        for contents in (RUN, EVALUATION, EARLIER_MODELS):
            OutputFolder(output, contents).require_room()
        # On a finished result, the note would let a later run replace it unasked.
        if not (output / SUMMARY).exists():
            job.note_job(recordings)
        yield job
        job.remove()
        job.note_job(None)


@dataclass
class _Planner:
    """Plans in the middle of preparing: once the clips are known, and before any evidence is made."""

    casting: Casting
    ctc_model: str | None
    recipe: str | None
    overrides: dict[str, Any]
    has_given_splits: bool
    seed: int
    adaptation: Adaptation = field(init=False)

    def options(self, language: str, dataset: Path) -> PrepareOptions:
        protocol = None if self.has_given_splits else "few-held-out"
        return PrepareOptions(
            protocol=protocol,
            earlier_places=earlier_places(dataset, protocol, self.seed),
            seed=self.seed,
            language=language,
            anchor_models=self.casting.anchor_models(next(iter(self.casting.candidates))),
            ctc_model=self.ctc_model,
            for_training=True,
            choose_anchor_models=self._plan,
        )

    def _plan(self, clips: list[Clip], flac_of: Callable[[str], bytes]) -> list[str]:
        start = self.casting.choose(clips, flac_of)
        anchor_models = self.casting.anchor_models(start.model)
        self.adaptation = Adaptation.of(
            start,
            self.casting.candidates[start.model],
            (anchor_models, self.ctc_model and str(self.ctc_model)),
            [clip.record for clip in clips],
            recipe=self.recipe,
            overrides=self.overrides,
            # Whoever set test clips aside may want to test on them again.
            may_fit_held_out=not self.has_given_splits,
            seed=self.seed,
        )
        if not self.adaptation.needs_anchors:
            anchor_models = self.casting.cheapest_anchor_models(self.ctc_model)
        minutes = self.adaptation.minutes(
            len(clips),
            sum(clip.duration for clip in clips),
            makes_evidence=start.model in (*anchor_models, self.ctc_model),
        )
        # Only the model that is trained has been timed.
        teachers = " and ".join(name for name in anchor_models if name != start.model)
        besides = f", besides the time for {teachers} to hear the clips" if teachers else ""
        logger.info("%s It will take about %d min from here%s.", self.adaptation.describe(), minutes, besides)
        return anchor_models


@dataclass
class _Trainer:
    adaptation: Adaptation
    output: Path
    done: list[Stage] = field(default_factory=list)

    def train(self, stages: Sequence[StagePlan], start: str) -> Path:
        """Gives the last stage's folder."""
        for stage in stages:
            folder = self.output / "stages" / stage.folder
            recipe = self.adaptation.recipe(stage, start, self.output / "dataset", folder)
            if not (holds_run(recipe) and (folder / SUMMARY).exists()):
                train(recipe, print_logs=False)
            start = str(folder)
            self.done.append(Lineage.of(Checkpoint(start)).stages[-1])
        return folder

    def verdicts(self) -> list[str]:
        return [f"{stage.title}: {stage.verdict}" for stage in self.done]

    def helped(self, comparison: Comparison) -> bool | None:
        if change := comparison.metrics()["change"]["capped_wer"]:
            return change["difference"] < 0
        verdicts = [stage.helped for stage in self.done]
        return any(verdicts) or (None if None in verdicts else False)
