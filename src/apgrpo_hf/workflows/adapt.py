"""From a folder of recordings to an adapter and a report."""

import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apgrpo_hf.checkpoints import RUN_SUMMARY, SEEN_TAKES, method_name, model_files, run_summary
from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS, MIN_VALIDATION_TRANSCRIPTS
from apgrpo_hf.dataset.reading import PreparedDataset, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.evaluation import report
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.outputs import remove_own, require_unused, write_json
from apgrpo_hf.policies.loading import check_model
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.evaluate import evaluate
from apgrpo_hf.workflows.prepare import PrepareOptions, prepare
from apgrpo_hf.workflows.recipe import Recipe, load_recipe, read_recipe
from apgrpo_hf.workflows.train import holds_run, train
from apgrpo_hf.workflows.training_data import training_splits

UNFINISHED = ".adapt-unfinished"
_MIN_STEPS, _VALIDATIONS = 30, 6
_RECIPES = {"sft": "whisper-tiny/sft", "apgrpo": "whisper-tiny/apgrpo"}
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdaptOptions:
    model: str | None = None
    anchor_model: str | None = None
    ctc_model: str | None = None
    language: str = "en"
    seed: int = 0
    recipe_overrides: dict[str, Any] = field(default_factory=dict)
    embed_audio: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Plan:
    clips: dict[str, int]
    """The stages in order, with the clips that each trains on."""
    chosen_by: str

    def describe(self) -> str:
        names = {
            "sft": "SFT on {} transcribed clips",
            "apgrpo": "AP-GRPO on {} clips without their transcripts",
        }
        stages = ", then ".join(names[stage].format(clips) for stage, clips in self.clips.items())
        return f"Training: {stages}; checkpoint chosen by validation {self.chosen_by.replace('wer', 'WER')}."


def make_plan(dataset: PreparedDataset, seed: int) -> Plan:
    clips, validation = training_splits(dataset, seed)
    if len(transcribed_rows(validation)) < MIN_VALIDATION_TRANSCRIPTS:
        return Plan({"apgrpo": len(clips)}, "reward")
    if (transcribed := len(transcribed_rows(clips))) < MIN_TRAINING_CLIPS:
        return Plan({"apgrpo": len(clips)}, "wer")
    return Plan({"sft": transcribed, "apgrpo": len(clips)}, "wer")


def claim(output: Path, *, overwrite: bool) -> None:
    """Refuse a folder in use, and mark a new one so that the same command can go on after a kill."""
    if output.is_file() or not (overwrite or (output / UNFINISHED).exists()):
        require_unused(output)
    # On a finished result, the mark would let a later run replace it unasked.
    if not (output / RUN_SUMMARY).exists():
        output.mkdir(parents=True, exist_ok=True)
        (output / UNFINISHED).touch()


def adapt(folder: Path, output: Path, options: AdaptOptions, notes: Sequence[str] = ()) -> list[str]:
    """Returns the findings. A run that was stopped goes on from where it was."""
    model = options.model or hardware.defaults().model
    if output.resolve() in (Path(model).resolve(), *Path(model).resolve().parents) and Path(model).is_dir():
        raise InputError(f"{output} holds the model to start from. Choose another output folder.")
    check_model(model, options.language)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")

    claim(output, overwrite=options.overwrite)
    preparation = PrepareOptions(
        seed=options.seed,
        language=options.language,
        anchor_model=options.anchor_model or hardware.anchor_model_for(model),
        ctc_model=options.ctc_model,
        overwrite=True,
        for_training=True,
    )
    manifest = prepare("folder", folder, output / "dataset", preparation)
    plan = make_plan(PreparedDataset.open(output / "dataset"), options.seed)
    logger.info(plan.describe())

    start = model
    for stage in plan.clips:
        start = str(_run_stage(stage, start, output, plan, options))
    summary = run_summary(start)
    stages = summary["stages"][-len(plan.clips) :]
    _publish(Path(start), summary | {"helped": any(stage["helped"] for stage in stages)}, output)

    notes = [
        *notes,
        *(f"{count} {label}: see dataset/problems.jsonl." for label, count in manifest.problems.items()),
        plan.describe(),
        *(f"{method_name(stage)}: {stage['verdict']}" for stage in stages),
    ]
    findings = evaluate(
        str(output),
        output / "dataset",
        output,
        baseline=model,
        embed_audio=options.embed_audio,
        overwrite=True,
        notes=notes,
    )
    write_card(output, output / report.METRICS)
    (output / UNFINISHED).unlink(missing_ok=True)
    return findings


def _run_stage(stage: str, start: str, output: Path, plan: Plan, options: AdaptOptions) -> Path:
    values = read_recipe(_RECIPES[stage]) | options.recipe_overrides
    clips_a_step = values["per_device_train_batch_size"] * values.get("gradient_accumulation_steps", 1)
    wanted = values["num_train_epochs"] * math.ceil(plan.clips[stage] / clips_a_step)
    steps = values.get("max_steps") or min(max(wanted, _MIN_STEPS), hardware.defaults().max_steps)
    interval = math.ceil(steps / _VALIDATIONS)
    folder = output / "stages" / stage
    overrides = {
        "model_name_or_path": start,
        "dataset_name": str(output / "dataset"),
        "output_dir": str(folder),
        "seed": options.seed,
        "metric_for_best_model": plan.chosen_by,
        "max_steps": steps,
        "eval_strategy": "steps",
        "eval_steps": interval,
        "save_strategy": "steps",
        "save_steps": interval,
    }
    if hardware.has_fast_bfloat16_cpu():
        overrides |= {"dtype": "bfloat16", "bf16": True}
    recipe = load_recipe(_RECIPES[stage], overrides | options.recipe_overrides)
    assert isinstance(recipe, Recipe)
    is_same_run = holds_run(recipe)
    if not (is_same_run and (folder / RUN_SUMMARY).exists()):
        recipe.run.overwrite_output_dir = not is_same_run
        train(recipe, print_logs=False)
    return folder


def _publish(last_stage: Path, summary: dict[str, Any], output: Path) -> None:
    """Make `output` itself a model. An earlier report goes first, since it is about another adapter."""
    remove_own(output, (RUN_SUMMARY, *report.OWN_FILES))
    (output / UNFINISHED).touch()
    for path in (*model_files(last_stage), last_stage / SEEN_TAKES):
        shutil.copyfile(path, output / path.name)
    write_json(output / RUN_SUMMARY, summary)
