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
from apgrpo_hf.checkpoints import ADAPTER_WEIGHTS
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.reading import PreparedDataset, require_columns, transcribed_rows
from apgrpo_hf.errors import InputError
from apgrpo_hf.hub.cards import public_name
from apgrpo_hf.hub.pushing import public_base_model, public_codebook, require_token
from apgrpo_hf.outputs import remove_own, require_unused, write_json
from apgrpo_hf.policies.codebook import Codebook
from apgrpo_hf.policies.loading import check_model, load_policy
from apgrpo_hf.rewards import load_rewards
from apgrpo_hf.textfiles import read_text
from apgrpo_hf.training.base import select_validation
from apgrpo_hf.training.checkpointing import last_whole_checkpoint
from apgrpo_hf.training.scoring import RewardSet
from apgrpo_hf.training.sft import select_transcribed
from apgrpo_hf.workflows import hardware
from apgrpo_hf.workflows.dry_run import check_batches, describe_run
from apgrpo_hf.workflows.methods import METHODS, RLRunArguments, RunArguments, SFTRunArguments
from apgrpo_hf.workflows.recipe import Recipe
from apgrpo_hf.workflows.training_data import check_anchors, mixed, training_splits

SETTINGS = "settings.json"
OWN_FILES = (
    checkpoints.RUN_SUMMARY,
    checkpoints.ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    checkpoints.SEEN_TAKES,
    SETTINGS,
    "trainer_state.json",
    "checkpoint-[0-9]*",
)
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

    train_split, validation = training_splits(dataset, args.seed, run.clips)
    select_validation(validation, args.metric_for_best_model)
    options: dict[str, Any] = {}
    if isinstance(run, RLRunArguments):
        options["reward_funcs"] = checked_rewards(run, args, dataset, train_split)
    elif isinstance(run, SFTRunArguments):
        train_split = mixed(dataset, select_transcribed(train_split), validation, run)
    else:
        # Self-training reads the anchor model's transcripts.
        dataset.evidence()
    check_batches(args, len(train_split))
    family = check_model(run.model_name_or_path, dataset.manifest.language, run.codebook)
    if not (run.use_peft or family.may_train_whole):
        raise InputError(f"{run.model_name_or_path} can be trained only with LoRA: set `use_peft: true`.")
    if args.push_to_hub:
        if run.use_peft:
            public_base_model(checkpoints.base_model(run.model_name_or_path), args.hub_base_model)
        public_codebook(run.codebook or run.model_name_or_path)
        require_token(args.destination())
    dtype = _dtype(recipe)
    if run.dry_run:
        if args.should_save:
            lines = describe_run(
                recipe, family, _lora_config(run), dtype, dataset.manifest.language, train_split, validation
            )
            print(*lines, sep="\n")
        return

    if args.device.type == "cpu":
        hardware.set_training_threads(run.cpu_threads)
    policy = load_policy(
        run.model_name_or_path, dataset.manifest.language, dtype=dtype, codebook=run.codebook
    )
    if not run.use_peft:
        policy.train_whole(freeze_encoder=run.freeze_encoder)
    elif policy.has_adapter:
        logger.info("Continuing the adapter %s, which keeps its own LoRA settings.", run.model_name_or_path)
    if "ras" in getattr(run, "reward_funcs", ()) and policy.placeholder is None:
        raise InputError(
            f"{run.model_name_or_path} has no placeholder, so RAS cannot teach it to abstain. "
            "Start from a run of `method: placeholders`."
        )
    trainer = METHODS[run.method].trainer(
        model=policy,
        args=args,
        train_dataset=train_split,
        eval_dataset=validation,
        peft_config=None if policy.has_adapter or policy.trains_whole else _lora_config(run),
        **options,
    )
    trainer.data_description = _describe_data(dataset.manifest, run)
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
            # A model that we did not train here is not ours to delete.
            earlier = checkpoints.model_files(output) if (output / SETTINGS).exists() else []
            remove_own(output, [*(path.name for path in earlier), *OWN_FILES])
        write_json(output / SETTINGS, _settings(recipe))
    trainer.accelerator.wait_for_everyone()
    trainer.train(str(checkpoint) if checkpoint else None)
    trainer.accelerator.wait_for_everyone()


def _dtype(recipe: Recipe) -> torch.dtype | None:
    if not recipe.run.use_peft:
        return torch.float32
    if recipe.training.deepspeed_plugin and not (recipe.training.bf16 or recipe.training.fp16):
        if recipe.run.dtype == "bfloat16":
            raise InputError("Under DeepSpeed, `dtype: bfloat16` needs `bf16: true`.")
        return torch.float32
    return getattr(torch, recipe.run.dtype) if recipe.run.dtype else None


def _describe_data(manifest: Manifest, run: RunArguments) -> dict[str, Any]:
    """The fold is left out, since it names a speaker."""
    description = {"corpus": manifest.corpus, "protocol": manifest.protocol, "clips": run.clips}
    if isinstance(run, SFTRunArguments) and run.extra_datasets:
        description["mixed_with"] = ", ".join(Manifest.read(Path(each)).corpus for each in run.extra_datasets)
        description["weights"] = " : ".join(f"{each:g}" for each in run.dataset_weights or ()) or "by size"
    if manifest.evidence and run.method in ("grpo", "ppo", "self-training"):
        description |= {
            key: public_name(getattr(manifest.evidence, key)) for key in ("anchor_model", "ctc_model")
        }
    return description


def _settings(recipe: Recipe) -> dict[str, Any]:
    """All that decides a run's result."""
    incidental = ("overwrite_output_dir", "resume_from_checkpoint", "cpu_threads", "dry_run", "push_to_hub")
    args, others = recipe.training, {}
    if extra := getattr(recipe.run, "extra_datasets", None):
        others["extra_datasets"] = [Manifest.read(Path(folder)).content_id for folder in extra]
    if recipe.run.codebook:
        others["codebook"] = [Codebook.load(recipe.run.codebook).id]
    return others | {
        "recipe": {
            key: value
            for key, value in recipe.given.items()
            if key not in incidental and not key.startswith("hub_")
        },
        "launch": [args.world_size, args.deepspeed_plugin and args.deepspeed_plugin.zero_stage],
        "dataset": Manifest.read(Path(recipe.run.dataset_name)).content_id,
        "model": checkpoints.revision(recipe.run.model_name_or_path),
    }


def holds_run(recipe: Recipe) -> bool:
    """Whether the recipe's output folder holds this very run, finished or not."""
    path = Path(recipe.training.output_dir, SETTINGS)
    return path.is_file() and json.loads(read_text(path)) == _settings(recipe)


def checked_rewards(run: RLRunArguments, args: Any, dataset: PreparedDataset, clips: Dataset) -> list[Any]:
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
    if "default" in run.reward_funcs and _is_own_anchor_model(run.model_name_or_path, dataset):
        logger.warning(
            "The model is its own anchor model, so it may learn nothing: prepare with a better one if you "
            "can. Agreeing with its own transcript earns it no reward."
        )
        if isinstance(options := settings.setdefault("default", {}), dict):
            options.setdefault("transcript_weight", 0)
    if "ras" in run.reward_funcs:
        settings.setdefault("ras", {"alpha": args.ras_alpha})
    funcs = load_rewards(run.reward_funcs, dataset, settings, str(args.device))
    rewards = RewardSet(funcs, args.reward_weights)
    require_columns(clips, rewards.required_columns, f"{dataset.folder} (train)")
    if rewards.reads_text and not transcribed_rows(clips):
        raise InputError(f"A chosen reward needs transcripts, and {dataset.folder} (train) has none.")
    if rule := next((func.rule for func in funcs if hasattr(func, "rule")), None):
        check_anchors([len(rule.select(heard)) for heard in clips["anchors"]], dataset.folder)
    return funcs


def _is_own_anchor_model(model: str, dataset: PreparedDataset) -> bool:
    base = checkpoints.base_model(model)
    lineage = {model, base, checkpoints.origin(base)}
    return dataset.evidence().anchor_model in map(checkpoints.portable_name, lineage)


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
