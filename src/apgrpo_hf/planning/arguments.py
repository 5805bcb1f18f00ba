"""The keys that a recipe gives a method besides its trainer's, and the trainer's inputs made from them."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import ModelConfig

from apgrpo_hf.dataset.manifest import Manifest
from apgrpo_hf.dataset.reading import PreparedDataset
from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.planning.training_data import final_fit_clips, mixed
from apgrpo_hf.policies.loading import ModelFacts
from apgrpo_hf.policies.text_lm.codebook import Codebook
from apgrpo_hf.rewards.context import RewardContext
from apgrpo_hf.training.scoring import RewardSet
from apgrpo_hf.training.sft import select_transcribed

_ONLY_WITH_LORA = (
    "use_dora",
    "use_rslora",
    "lora_modules_to_save",
    "lora_target_parameters",
    "load_in_4bit",
    "load_in_8bit",
)


@dataclass(frozen=True)
class Recipe[RunType, TrainingType]:
    run: RunType
    training: TrainingType
    given: dict[str, Any]
    """The keys that the recipe and the overrides set, with their checked values."""


@dataclass(frozen=True)
class Situation:
    """What a method has to prepare itself from."""

    dataset: PreparedDataset
    clips: Dataset
    validation: Dataset
    model: ModelFacts
    args: Any


@dataclass(kw_only=True)
class _ProcessArguments:
    dry_run: bool = False
    cpu_threads: int | None = field(default=None, metadata={"help": "A process; all cores if unset."})

    def __post_init__(self) -> None:
        if self.cpu_threads is not None and self.cpu_threads < 1:
            raise InputError("cpu_threads must be at least 1.")


@dataclass(kw_only=True)
class RunArguments(_ProcessArguments, ModelConfig):
    """TRL's `ModelConfig`, with the defaults that suit speech."""

    model_name_or_path: str = field(metadata={"help": "A Hub id, a model's folder, or a run to continue."})
    dataset_name: str = field(metadata={"help": "A folder made by `apgrpo prepare`, or its Hub id."})
    method: str = "grpo"
    codebook: str | None = field(default=None, metadata={"help": "For a text model that does not hear yet."})
    clips: str = field(default="natural", metadata={"choices": ["natural", "pseudo-sentences", "all"]})
    dtype: str | None = field(default=None, metadata={"choices": ["float32", "bfloat16"]})
    use_peft: bool = field(default=True, metadata={"help": "False trains the model's own weights."})
    freeze_encoder: bool = field(default=False, metadata={"help": "Without LoRA, train only the decoder."})
    lora_dropout: float = 0.0
    lora_target_modules: list[str] | None = field(
        default=None, metadata={"help": "all, encoder, decoder, module names or a pattern."}
    )
    lora_task_type: str | None = None
    overwrite_output_dir: bool = False

    def __post_init__(self) -> None:
        if self.use_peft and self.freeze_encoder and {"all", "encoder"} & set(self.lora_target_modules or ()):
            raise InputError("freeze_encoder and lora_target_modules disagree about training the encoder.")
        if not self.use_peft and self.dtype == "bfloat16":
            raise InputError("Without LoRA, dtype must be float32: small steps would be lost to rounding.")
        if self.lora_r < 1 or self.lora_alpha < 1 or not 0 <= self.lora_dropout < 1:
            raise InputError("lora_r and lora_alpha must be at least 1, and lora_dropout from 0 to below 1.")
        if self.lora_task_type is not None:
            raise InputError("Leave out lora_task_type: PEFT has no task wrapper that takes speech.")
        if not self.use_peft and (keys := [key for key in _ONLY_WITH_LORA if getattr(self, key)]):
            raise InputError(f"{keys[0]} needs `use_peft: true`.")
        _ProcessArguments.__post_init__(self)
        ModelConfig.__post_init__(self)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model_name_or_path, self.model_revision)

    def trainer_inputs(self, situation: Situation) -> dict[str, Any]:
        """The trainer's arguments that are the method's own, checked. `train_dataset` is always one."""
        raise NotImplementedError

    def describe_data(self, manifest: Manifest) -> dict[str, Any]:
        """For the card. The fold is left out, since it names a speaker."""
        return {"corpus": manifest.corpus, "protocol": manifest.protocol, "clips": self.clips}

    def other_inputs(self) -> dict[str, list[str]]:
        """The content ids of whatever else the result depends on, under the key that names it."""
        return {"codebook": [Codebook.load(self.codebook).id]} if self.codebook else {}


@dataclass
class EvidenceRunArguments(RunArguments):
    """Of a method that learns from the dataset's evidence."""

    def trainer_inputs(self, situation: Situation) -> dict[str, Any]:
        situation.dataset.evidence()
        return {"train_dataset": situation.clips}

    def describe_data(self, manifest: Manifest) -> dict[str, Any]:
        if manifest.evidence is None:
            return super().describe_data(manifest)
        source = manifest.evidence.public()
        anchor_models = ", ".join(model.name for model in source.anchor_models)
        return super().describe_data(manifest) | {
            "anchor_model": anchor_models,
            "ctc_model": source.ctc_model,
        }


@dataclass
class SFTRunArguments(RunArguments):
    final_fit: bool = field(
        default=False, metadata={"help": "Learn the transcripts that were held out. No test is then left."}
    )
    extra_datasets: list[str] = field(default_factory=list, metadata={"help": "More to train on."})
    dataset_weights: list[float] | None = field(
        default=None, metadata={"help": "How often each is drawn from, dataset_name first; by size if unset."}
    )

    def __post_init__(self) -> None:
        weights, count = self.dataset_weights, 1 + len(self.extra_datasets)
        if weights is not None and (
            len(weights) != count or not all(0 < each < math.inf for each in weights)
        ):
            raise InputError(f"dataset_weights must be {count} numbers above 0, one for each dataset.")
        super().__post_init__()

    def trainer_inputs(self, situation: Situation) -> dict[str, Any]:
        if self.final_fit:
            clips = final_fit_clips(situation.dataset, situation.clips, situation.args.seed)
        else:
            clips = select_transcribed(situation.clips)
        others = self.extra_datasets
        return {
            "train_dataset": mixed(
                situation.dataset, clips, situation.validation, others, self.dataset_weights
            )
        }

    def describe_data(self, manifest: Manifest) -> dict[str, Any]:
        description = super().describe_data(manifest)
        if self.final_fit:
            description["final_fit"] = True
        if self.extra_datasets:
            description["mixed_with"] = ", ".join(each.corpus for each in self._extra_manifests())
            description["weights"] = (
                " : ".join(f"{each:g}" for each in self.dataset_weights or ()) or "by size"
            )
        return description

    def other_inputs(self) -> dict[str, list[str]]:
        ids = [manifest.content_id for manifest in self._extra_manifests()]
        return super().other_inputs() | ({"extra_datasets": ids} if ids else {})

    def _extra_manifests(self) -> list[Manifest]:
        return [Manifest.read(Path(folder)) for folder in self.extra_datasets]


@dataclass
class RLRunArguments(EvidenceRunArguments):
    reward_funcs: list[str] = field(default_factory=lambda: ["default"])
    reward_settings: str = field(default="{}", metadata={"help": "JSON: each reward's options, by its name."})
    ctc_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})
    anchor_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})

    def trainer_inputs(self, situation: Situation) -> dict[str, Any]:
        dataset, args = situation.dataset, situation.args
        if self.ctc_model:
            _require_among("ctc_model", self.ctc_model, [dataset.evidence().ctc_model], dataset)
        if self.anchor_model:
            names = [model.name for model in dataset.evidence().anchor_models]
            _require_among("anchor_model", self.anchor_model, names, dataset)
        try:
            settings = dict(json.loads(self.reward_settings))
        except (ValueError, TypeError) as error:
            raise InputError(f"reward_settings must map rewards to their options: {error}") from error
        context = RewardContext.of_dataset(dataset, str(args.device))
        rewards = RewardSet.prepared(
            self.reward_funcs, context, situation.model, args, situation.clips, settings
        )
        return {"train_dataset": situation.clips, "reward_funcs": rewards}


def _require_among(key: str, wanted: str, found: list[str], dataset: PreparedDataset) -> None:
    if Checkpoint(wanted).portable_name not in found:
        raise InputError(
            f"{dataset.folder} holds evidence from {' and '.join(found)}, but the recipe's {key} is "
            f"{wanted}. Prepare the dataset again with that model."
        )


@dataclass
class JudgeRunArguments(_ProcessArguments):
    model_name_or_path: str = field(metadata={"help": "An NLI model, or a judge to continue."})
    dataset_name: str = field(metadata={"help": "A table with the columns reference, transcript and kept."})
    method: str = "judge"
    language: str = "en"
    held_out_share: float = field(default=0.25, metadata={"help": "Of the references, to measure AUC on."})

    def __post_init__(self) -> None:
        if not 0 < self.held_out_share < 1:
            raise InputError(f"held_out_share must lie between 0 and 1, not {self.held_out_share}.")
        super().__post_init__()
