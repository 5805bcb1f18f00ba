"""Each training method, with the keys that a recipe gives it besides its trainer's."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from apgrpo_hf.errors import InputError
from apgrpo_hf.training.config import (
    SpeechGRPOConfig,
    SpeechPlaceholderConfig,
    SpeechPPOConfig,
    SpeechSelfTrainingConfig,
    SpeechSFTConfig,
)
from apgrpo_hf.training.grpo import SpeechGRPOTrainer
from apgrpo_hf.training.judge import JudgeConfig, JudgeTrainer
from apgrpo_hf.training.placeholders import SpeechPlaceholderTrainer
from apgrpo_hf.training.ppo import SpeechPPOTrainer
from apgrpo_hf.training.self_training import SpeechSelfTrainer
from apgrpo_hf.training.sft import SpeechSFTTrainer


@dataclass(kw_only=True)
class _ProcessArguments:
    dry_run: bool = False
    cpu_threads: int | None = field(default=None, metadata={"help": "A process; all cores if unset."})

    def __post_init__(self) -> None:
        if self.cpu_threads is not None and self.cpu_threads < 1:
            raise InputError("cpu_threads must be at least 1.")


@dataclass
class RunArguments(_ProcessArguments):
    model_name_or_path: str = field(metadata={"help": "A Hub id, a model's folder, or a run to continue."})
    dataset_name: str = field(metadata={"help": "A folder made by `apgrpo prepare`."})
    method: str = "grpo"
    codebook: str | None = field(default=None, metadata={"help": "For a text model that does not hear yet."})
    clips: str = field(default="natural", metadata={"choices": ["natural", "pseudo-sentences", "all"]})
    dtype: str | None = field(default=None, metadata={"choices": ["float32", "bfloat16"]})
    use_peft: bool = field(default=True, metadata={"help": "False trains the model's own weights."})
    freeze_encoder: bool = field(default=False, metadata={"help": "Without LoRA, train only the decoder."})
    lora_r: int = 16
    lora_alpha: int = 32
    lora_dropout: float = 0.0
    lora_target_modules: list[str] = field(
        default_factory=lambda: ["decoder"], metadata={"help": "all, encoder, decoder, or module names."}
    )
    overwrite_output_dir: bool = False

    def __post_init__(self) -> None:
        if self.use_peft and self.freeze_encoder and {"all", "encoder"} & set(self.lora_target_modules):
            raise InputError("freeze_encoder and lora_target_modules disagree about training the encoder.")
        if not self.use_peft and self.dtype == "bfloat16":
            raise InputError("Without LoRA, dtype must be float32: small steps would be lost to rounding.")
        if self.lora_r < 1 or self.lora_alpha < 1 or not 0 <= self.lora_dropout < 1:
            raise InputError("lora_r and lora_alpha must be at least 1, and lora_dropout from 0 to below 1.")
        super().__post_init__()


@dataclass
class SFTRunArguments(RunArguments):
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


@dataclass
class RLRunArguments(RunArguments):
    reward_funcs: list[str] = field(default_factory=lambda: ["default"])
    reward_settings: str = field(default="{}", metadata={"help": "JSON: each reward's options, by its name."})
    ctc_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})
    anchor_model: str | None = field(default=None, metadata={"help": "Refuse evidence from any other model."})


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


class Method(NamedTuple):
    run: type
    config: type
    trainer: type


METHODS = {
    "grpo": Method(RLRunArguments, SpeechGRPOConfig, SpeechGRPOTrainer),
    "sft": Method(SFTRunArguments, SpeechSFTConfig, SpeechSFTTrainer),
    "self-training": Method(RunArguments, SpeechSelfTrainingConfig, SpeechSelfTrainer),
    "placeholders": Method(SFTRunArguments, SpeechPlaceholderConfig, SpeechPlaceholderTrainer),
    "ppo": Method(RLRunArguments, SpeechPPOConfig, SpeechPPOTrainer),
    "judge": Method(JudgeRunArguments, JudgeConfig, JudgeTrainer),
}
