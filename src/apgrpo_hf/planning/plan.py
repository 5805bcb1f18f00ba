"""A speech recipe, checked as far as can be without weights, and then run."""

import hashlib
import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback
from trl import get_peft_config, get_quantization_config

from apgrpo_hf.dataset.fetching import dataset_folder
from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.files.outputs import OutputFolder
from apgrpo_hf.files.reading import read_json
from apgrpo_hf.files.writing import write_json
from apgrpo_hf.hardware.devices import set_training_threads
from apgrpo_hf.hub.pushing import public_base_model, public_codebook, require_token
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.models.run import RUN, SETTINGS, SUMMARY, last_whole_checkpoint, require_apart
from apgrpo_hf.planning.arguments import Recipe, RunArguments, Situation
from apgrpo_hf.planning.dry_run import check_batches, describe_run, empty_policy
from apgrpo_hf.planning.training_data import training_splits
from apgrpo_hf.policies.loading import PolicySource
from apgrpo_hf.training.base import SpeechTrainer
from apgrpo_hf.training.config import SpeechTrainingConfig
from apgrpo_hf.training.validation import select_validation

SpeechRecipe = Recipe[RunArguments, SpeechTrainingConfig]
# They do not change the result, or name something that is compared by its content.
_INCIDENTAL = (
    *("overwrite_output_dir", "resume_from_checkpoint", "cpu_threads", "dry_run", "push_to_hub"),
    *("output_dir", "model_name_or_path", "dataset_name", "extra_datasets", "codebook"),
)

logger = logging.getLogger(__name__)


class _BarOnly(ProgressCallback):
    def on_log(self, *args: Any, **options: Any) -> None:
        """The figures still go to trainer_state.json."""


class SpeechPlan:
    def __init__(self, trainer_class: type[SpeechTrainer], recipe: SpeechRecipe) -> None:
        self._trainer_class, self._recipe = trainer_class, recipe
        run, args = recipe.run, recipe.training
        self._dataset = dataset = PreparedDataset.open(dataset_folder(run.dataset_name))
        self._source = PolicySource(run.checkpoint, dataset.manifest.language, run.codebook)
        self._output = OutputFolder(Path(args.output_dir), RUN)
        self._is_resuming = holds_run(recipe) and not (self._output.path / SUMMARY).exists()
        self._peft_config, self._dtype = get_peft_config(run), _dtype(recipe)
        self._check_output()
        self._check_model()
        clips, self._validation = training_splits(dataset, args.seed, run.clips)
        select_validation(self._validation, args.metric_for_best_model)
        self._inputs = run.trainer_inputs(
            Situation(dataset, clips, self._validation, self._source.facts, args)
        )
        check_batches(args, len(self._inputs["train_dataset"]))

    def describe(self) -> list[str]:
        if not self._recipe.training.should_save:
            return []
        policy = empty_policy(self._source, self._recipe.run, self._peft_config, self._dtype)
        return describe_run(self._recipe.training, policy, self._inputs["train_dataset"], self._validation)

    def run(self, *, print_logs: bool = True) -> None:
        args = self._recipe.training
        with self._output.claimed(may_be_used=True) if args.should_save else nullcontext():
            trainer = self._make_trainer()
            if not print_logs:
                trainer.remove_callback(ProgressCallback)
                trainer.remove_callback(PrinterCallback)
                trainer.add_callback(_BarOnly)
            checkpoint = args.resume_from_checkpoint
            if self._is_resuming and not checkpoint:
                checkpoint = last_whole_checkpoint(self._output.path)
            # Every process must have seen the folder as it was before the first one writes to it.
            trainer.accelerator.wait_for_everyone()
            if args.should_save:
                if checkpoint:
                    logger.info("Resuming from %s.", checkpoint)
                else:
                    self._output.remove([SUMMARY, *self._output.own()])
                write_json(self._output.file(SETTINGS), _settings(self._recipe))
            trainer.accelerator.wait_for_everyone()
            trainer.train(str(checkpoint) if checkpoint else None)

    def _check_output(self) -> None:
        run, args = self._recipe.run, self._recipe.training
        if not (self._is_resuming or run.overwrite_output_dir or args.resume_from_checkpoint):
            self._output.require_unused("pass --overwrite_output_dir")
        require_apart(self._output.path, self._source.checkpoint)
        self._output.require_room()

    def _check_model(self) -> None:
        run, args, model = self._recipe.run, self._recipe.training, self._source.facts
        if not (run.use_peft or model.family.may_train_whole):
            raise InputError(f"{model.name} can be trained only with LoRA: set `use_peft: true`.")
        model.refuse_keys(attn_implementation=run.attn_implementation not in (None, "sdpa"))
        self._trainer_class.check(model, args, self._peft_config)
        if args.push_to_hub:
            if run.use_peft:
                public_base_model(self._source.checkpoint.base.name, args.hub_base_model)
            public_codebook(Checkpoint(run.codebook) if run.codebook else self._source.checkpoint)
            require_token(args.destination())

    def _make_trainer(self) -> SpeechTrainer:
        run, args = self._recipe.run, self._recipe.training
        if args.device.type == "cpu":
            set_training_threads(run.cpu_threads)
        options = {"attn_implementation": run.attn_implementation}
        if quantization := get_quantization_config(run):
            options |= {"quantization_config": quantization, "device_map": {"": args.device}}
        policy = self._source.load(self._dtype, **options)
        if not run.use_peft:
            policy.train_whole(freeze_encoder=run.freeze_encoder)
        elif policy.has_adapter:
            logger.info(
                "Continuing the adapter %s, which keeps its own LoRA settings.", run.model_name_or_path
            )
        trainer = self._trainer_class(
            model=policy,
            args=args,
            eval_dataset=self._validation,
            peft_config=None if policy.has_adapter else self._peft_config,
            **self._inputs,
        )
        trainer.data_description = run.describe_data(self._dataset.manifest)
        trainer.recipe_id = _recipe_id(self._recipe, self._dataset.manifest)
        return trainer


def holds_run(recipe: SpeechRecipe) -> bool:
    """Whether the recipe's output folder holds this very run, finished or not."""
    output = OutputFolder(Path(recipe.training.output_dir), RUN)
    if SETTINGS not in output.own() or not (output.path / SETTINGS).is_file():
        return False
    return _decisive(read_json(output.path / SETTINGS)) == _decisive(_settings(recipe))


def _settings(recipe: SpeechRecipe) -> dict[str, Any]:
    run, args = recipe.run, recipe.training
    return run.other_inputs() | {
        "recipe": _recorded_keys(recipe),
        "launch": [args.world_size, args.deepspeed_plugin and args.deepspeed_plugin.zero_stage],
        "dataset": Manifest.read(dataset_folder(run.dataset_name)).content_id,
        "model": run.checkpoint.fingerprint(),
    }


def _recipe_id(recipe: SpeechRecipe, dataset: Manifest) -> str:
    ignored = (*_INCIDENTAL, "seed", "data_seed")
    keys = {key: value for key, value in _recorded_keys(recipe).items() if key not in ignored}
    return hashlib.sha256(json.dumps([keys, dataset.content_id], sort_keys=True).encode()).hexdigest()[:16]


def _recorded_keys(recipe: SpeechRecipe) -> dict[str, Any]:
    return {key: value for key, value in recipe.given.items() if not key.startswith("hub_")}


def _decisive(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {
        "recipe": {key: value for key, value in settings["recipe"].items() if key not in _INCIDENTAL}
    }


def _dtype(recipe: SpeechRecipe) -> torch.dtype | None:
    if not recipe.run.use_peft:
        return torch.float32
    if recipe.training.deepspeed_plugin and not (recipe.training.bf16 or recipe.training.fp16):
        if recipe.run.dtype == "bfloat16":
            raise InputError("Under DeepSpeed, `dtype: bfloat16` needs `bf16: true`.")
        return torch.float32
    return getattr(torch, recipe.run.dtype) if recipe.run.dtype else None
