"""Runs a recipe: every check first, then the model."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, ProgressCallback

from apgrpo_hf import checkpoints
from apgrpo_hf.corpora.splits import MIN_TRAINING_CLIPS, held_out_share
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.reading import PreparedDataset, require_columns, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.hub.cards import write_card
from apgrpo_hf.outputs import remove_own, require_unused, write_json
from apgrpo_hf.policies.base import ADAPTER_WEIGHTS
from apgrpo_hf.policies.loading import check_model, load_policy
from apgrpo_hf.rewards import load_rewards
from apgrpo_hf.textfiles import read_text
from apgrpo_hf.training.base import last_whole_checkpoint, select_validation
from apgrpo_hf.training.grpo import SpeechGRPOTrainer
from apgrpo_hf.training.scoring import RewardSet
from apgrpo_hf.training.sft import SpeechSFTTrainer, select_transcribed
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.recipe import GRPORunArguments, Recipe, RunArguments

SETTINGS = "settings.json"
OWN_FILES = (
    checkpoints.RUN_SUMMARY,
    checkpoints.ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    SETTINGS,
    "trainer_state.json",
    "checkpoint-[0-9]*",
)
MIN_ANCHORS = 10
_FEW_ANCHORED_CLIPS = 0.25
logger = logging.getLogger(__name__)


class _BarOnly(ProgressCallback):
    def on_log(self, *args: Any, **options: Any) -> None:
        """The figures still go to trainer_state.json."""


def train(recipe: Recipe, *, print_logs: bool = True) -> None:
    run, args = recipe.run, recipe.training
    output = Path(args.output_dir)
    dataset = PreparedDataset.open(run.dataset_name)
    is_finished = (output / checkpoints.RUN_SUMMARY).exists()
    is_resuming = holds_run(recipe) and not (is_finished or run.overwrite_output_dir)
    if output.is_file() or not (is_resuming or run.overwrite_output_dir or args.resume_from_checkpoint):
        require_unused(output, "pass --overwrite_output_dir")
    start = Path(run.model_name_or_path).resolve()
    if start == output.resolve() or start in output.resolve().glob("checkpoint-*"):
        raise InputError(f"output_dir {output} holds the model to start from. Choose another folder.")

    train_split, validation = training_splits(dataset, args.seed)
    select_validation(validation, args.metric_for_best_model)
    options: dict[str, Any] = {}
    if isinstance(run, GRPORunArguments):
        options["reward_funcs"] = checked_rewards(run, args.reward_weights, dataset, train_split)
    else:
        train_split = select_transcribed(train_split)
    check_model(run.model_name_or_path, dataset.manifest.language)

    if args.device.type == "cpu":
        hardware.set_training_threads(run.cpu_threads)
    policy = load_policy(run.model_name_or_path, dataset.manifest.language, dtype=getattr(torch, run.dtype))
    if policy.has_adapter:
        logger.info("Continuing the adapter %s, which keeps its own LoRA settings.", run.model_name_or_path)
    trainer_class = SpeechGRPOTrainer if run.method == "grpo" else SpeechSFTTrainer
    trainer = trainer_class(
        model=policy,
        args=args,
        train_dataset=train_split,
        eval_dataset=validation,
        peft_config=None if policy.has_adapter else _lora_config(run),
        **options,
    )
    if not print_logs:
        trainer.remove_callback(ProgressCallback)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_BarOnly)
    checkpoint = args.resume_from_checkpoint or (last_whole_checkpoint(output) if is_resuming else None)
    # Every process must have seen the folder as it was before the first one writes to it.
    trainer.accelerator.wait_for_everyone()
    if args.should_save:
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
        else:
            remove_own(output, OWN_FILES)
        write_json(output / SETTINGS, _settings(recipe))
    trainer.accelerator.wait_for_everyone()
    trainer.train(str(checkpoint) if checkpoint else None)
    if args.should_save:
        write_card(output, policy.language, [trainer.summary()])
    trainer.accelerator.end_training()


def _settings(recipe: Recipe) -> dict[str, Any]:
    """All that decides a run's result."""
    incidental = ("overwrite_output_dir", "resume_from_checkpoint", "cpu_threads")
    return {
        "recipe": {key: value for key, value in recipe.given.items() if key not in incidental},
        "dataset": Manifest.read(Path(recipe.run.dataset_name)).content_id,
        "model": checkpoints.revision(recipe.run.model_name_or_path),
    }


def holds_run(recipe: Recipe) -> bool:
    """Whether the recipe's output folder holds this very run, finished or not."""
    path = Path(recipe.training.output_dir, SETTINGS)
    return path.is_file() and json.loads(read_text(path)) == _settings(recipe)


def training_splits(dataset: PreparedDataset, seed: int) -> tuple[Dataset, Dataset]:
    """Training and validation clips. Without a validation split, some training takes are held out."""
    clips = dataset.split("train", ("id", "take", "audio"))
    if "validation" in dataset.splits:
        validation = dataset.split("validation")
    else:
        chosen = held_out_share(clips["take"], seed)
        is_held_out = [take in chosen for take in clips["take"]]
        validation = clips.select([index for index, held in enumerate(is_held_out) if held])
        clips = clips.select([index for index, held in enumerate(is_held_out) if not held])
        logger.info(
            "%s has no validation split: holding out %d training clips.", dataset.folder, len(validation)
        )
    if len(clips) < MIN_TRAINING_CLIPS:
        raise InputError(
            f"{dataset.folder} has too few clips to train on: {len(clips)} of {MIN_TRAINING_CLIPS}."
        )
    return clips, validation


def checked_rewards(
    run: GRPORunArguments, weights: list[float] | None, dataset: PreparedDataset, clips: Dataset
) -> list[Any]:
    for key in ("ctc_model", "anchor_model"):
        if (wanted := getattr(run, key)) is None:
            continue
        if (found := getattr(dataset.evidence(), key)) != checkpoints.portable_name(wanted):
            raise InputError(
                f"{dataset.folder} holds evidence from {found}, but the recipe's {key} is {wanted}. "
                "Prepare the dataset again with that model."
            )
    try:
        settings = dict(json.loads(run.reward_settings))
    except (ValueError, TypeError) as error:
        raise InputError(f"reward_settings must map rewards to their options: {error}") from error
    funcs = load_rewards(run.reward_funcs, dataset, settings)
    rewards = RewardSet(funcs, weights)
    require_columns(clips, rewards.required_columns, f"{dataset.folder} (train)")
    if rewards.reads_text and not transcribed_rows(clips):
        raise InputError(f"A chosen reward needs transcripts, and {dataset.folder} (train) has none.")
    if rule := next((func.rule for func in funcs if hasattr(func, "rule")), None):
        _check_anchors([len(rule.select(heard)) for heard in clips["anchors"]], dataset.folder)
    return funcs


def _check_anchors(counts: list[int], folder: Path) -> None:
    anchored = sum(count > 0 for count in counts)
    found = f"{sum(counts)} anchors, in {anchored} of {len(counts)} training clips"
    # Not a refusal: severe speech has few anchors, and the other terms of the reward still apply.
    if sum(counts) < MIN_ANCHORS or anchored < _FEW_ANCHORED_CLIPS * len(counts):
        logger.warning(
            "%s has too few anchors to learn much from: %s. The evidence models are unsure of this speech, "
            "so try a larger anchor model, or transcribe some clips.",
            folder,
            found,
        )
    else:
        logger.info("Found %s.", found)


def _lora_config(run: RunArguments) -> LoraConfig:
    targets = run.lora_target_modules
    is_preset = len(targets) == 1 and targets[0] in ("all", "encoder", "decoder")
    # task_type stays unset: PEFT's task wrappers pass `input_ids`, which Whisper does not take.
    return LoraConfig(
        r=run.lora_r,
        lora_alpha=run.lora_alpha,
        lora_dropout=run.lora_dropout,
        target_modules=targets[0] if is_preset else targets,
    )
