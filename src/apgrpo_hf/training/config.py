"""The trainers' settings. Names follow TRL's, but batch sizes count clips, not completions."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import ClassVar

import torch
from transformers import TrainingArguments

from apgrpo_hf.errors import InputError
from apgrpo_hf.hub.pushing import Destination
from apgrpo_hf.metrics.ras import ALPHA
from apgrpo_hf.perturbation import parse_snr
from apgrpo_hf.training.sharding import is_deepspeed_launch, start_deepspeed_on_cpus


@dataclass
class SpeechTrainingConfig(TrainingArguments):
    choosers: ClassVar[tuple[str, ...]]
    """What `metric_for_best_model` may be."""

    metric_for_best_model: str | None = field(
        default=None,
        metadata={"help": "What chooses the saved adapter on validation: reward, wer, ras or last."},
    )
    augment: bool = field(default=False, metadata={"help": "Distort what the policy hears in training."})
    padding_stride: int = field(
        default=1, metadata={"help": "In training, one frame stands for this many of Whisper's padding."}
    )
    snr: list[str] | None = field(
        default=None, metadata={"help": "White noise: each clip gets one of these, in dB or `clean`."}
    )
    ras_alpha: float = field(default=ALPHA, metadata={"help": "What RAS charges a word for a placeholder."})
    eval_strategy: str = "epoch"
    save_strategy: str = "epoch"
    save_total_limit: int | None = 1
    logging_steps: float = 5
    report_to: None | str | list[str] = "none"  # noqa: RUF036 (HfArgumentParser needs this order)
    # The batches hold Python objects, and the policy has no parameter that a step leaves unused.
    dataloader_pin_memory: bool = False
    ddp_find_unused_parameters: bool | None = False
    ddp_broadcast_buffers: bool | None = False
    hub_private_repo: bool | None = True
    hub_base_model: str | None = field(
        default=None, metadata={"help": "The Hub id of a base model loaded from a folder."}
    )

    def __post_init__(self) -> None:
        if self.metric_for_best_model not in self.choosers:
            allowed = " or ".join(self.choosers)
            raise InputError(f"metric_for_best_model must be {allowed}, not {self.metric_for_best_model}.")
        self.snr = self.snr and list(map(str, self.snr))
        self.noise_ratios()
        self._require_at_most(ras_alpha=1)
        if self.push_to_hub:
            self.destination()
        if self.save_only_model:
            raise InputError("Leave out save_only_model: a run could not resume without its optimizer.")
        if self.load_best_model_at_end:
            raise InputError("Leave out load_best_model_at_end: the best adapter is always the one saved.")
        self._require_positive(
            "learning_rate",
            "per_device_train_batch_size",
            "per_device_eval_batch_size",
            "gradient_accumulation_steps",
            "num_train_epochs",
            "padding_stride",
        )
        if not torch.accelerator.is_available():
            # Otherwise each process would train alone, unaware of the others, and bf16 would be refused.
            self.use_cpu = True
        self.remove_unused_columns = False
        if self.use_cpu and is_deepspeed_launch():
            start_deepspeed_on_cpus(timedelta(seconds=self.ddp_timeout))
            self.accelerator_config = {"use_configured_state": True}
        super().__post_init__()
        if self.n_gpu > 1:
            # DataParallel cannot scatter clips. Several GPUs need a process each, from `accelerate launch`.
            self._n_gpu = 1

    @property
    def clips_a_step(self) -> int:
        return self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size

    @property
    def needs_reference(self) -> bool:
        """Whether training also runs the starting model."""
        return False

    def destination(self) -> Destination:
        if not self.hub_model_id:
            raise InputError("Pushing needs a hub_model_id, such as your-name/adapter.")
        return Destination(self.hub_model_id, public=self.hub_private_repo is False, token=self.hub_token)

    def noise_ratios(self) -> list[float | None]:
        return [parse_snr(ratio) for ratio in self.snr or ["clean"]]

    def _require_at_most(self, **ceilings: float) -> None:
        for name, ceiling in ceilings.items():
            if not 0 <= getattr(self, name) <= ceiling:
                raise InputError(f"{name} must lie between 0 and {ceiling:g}, not {getattr(self, name)}.")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if not 0 < getattr(self, name) < float("inf"):
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}.")


@dataclass
class SpeechSFTConfig(SpeechTrainingConfig):
    learning_rate: float = 5e-4
    metric_for_best_model: str | None = "wer"
    choosers: ClassVar[tuple[str, ...]] = ("wer", "ras")
    input_dropout: float = field(default=0.0, metadata={"help": "On the audio's encoding."})

    def __post_init__(self) -> None:
        self._require_at_most(input_dropout=0.9)
        super().__post_init__()


@dataclass
class SpeechSelfTrainingConfig(SpeechSFTConfig):
    metric_for_best_model: str | None = "last"
    choosers = ("last", "wer")


@dataclass
class SpeechPlaceholderConfig(SpeechSFTConfig):
    metric_for_best_model: str | None = "ras"
    placeholder_for_each: str = field(default="token", metadata={"choices": ["token", "stretch", "word"]})
    transcript_share: float = field(
        default=0.0, metadata={"help": "How often a clip, or with `word` a word, is spelt out, not marked."}
    )
    choosers = ("ras",)

    def __post_init__(self) -> None:
        self._require_at_most(transcript_share=1)
        super().__post_init__()

    @property
    def needs_reference(self) -> bool:
        return True


@dataclass
class SpeechRLConfig(SpeechTrainingConfig):
    learning_rate: float = 2e-4
    metric_for_best_model: str | None = "reward"
    choosers = ("reward", "wer", "ras")
    num_generations: int = field(default=8, metadata={"help": "Samples a clip."})
    temperature: float = field(default=0.8, metadata={"help": "Of the sampler, and of the scorer with it."})
    top_p: float = field(default=1.0, metadata={"help": "Sample among the likeliest tokens that hold this."})
    beta: float = field(default=0.02, metadata={"help": "Weight of the KL to the starting policy."})
    kl_target: float | None = field(
        default=None, metadata={"help": "A sequence's KL that beta adapts toward."}
    )
    kl_rate: float = 0.02
    kl_interval: int = 50
    epsilon: float = field(default=0.2, metadata={"help": "Clip range of the probability ratio."})
    reward_weights: list[float] | None = field(default=None, metadata={"help": "One a reward; 1 if unset."})

    def __post_init__(self) -> None:
        self._require_positive("num_generations", "temperature", "top_p", "epsilon", "kl_interval")
        if self.kl_target is not None:
            self._require_positive("kl_target", "beta")
        self._require_at_most(top_p=1, beta=1e6, kl_rate=0.5)
        super().__post_init__()

    @property
    def needs_reference(self) -> bool:
        return self.beta > 0


@dataclass
class SpeechGRPOConfig(SpeechRLConfig):
    scale_rewards: str = field(
        default="group",
        metadata={"choices": ["group", "none"], "help": "Whether a group's spread divides its advantages."},
    )
    anchor_sample: bool = field(
        default=False, metadata={"help": "Put the anchor model's transcript into each group, for one sample."}
    )
    mu: float = field(default=1.0, metadata={"help": "Starting weight of anchor coverage in the advantage."})
    mu_max: float = 5.0
    mu_learning_rate: float = field(default=0.1, metadata={"help": "0 keeps mu fixed."})
    mu_momentum: float = 0.9
    coverage_target: float = field(default=0.95, metadata={"help": "The mean gate that mu works toward."})

    def __post_init__(self) -> None:
        if self.scale_rewards not in ("group", "none"):
            raise InputError(f"scale_rewards must be group or none, not {self.scale_rewards}.")
        if self.num_generations < 2:
            raise InputError("num_generations must be at least 2: samples are judged against each other.")
        self._require_at_most(mu=self.mu_max, mu_learning_rate=1e6, mu_momentum=1, coverage_target=1)
        super().__post_init__()


@dataclass
class SpeechPPOConfig(SpeechRLConfig):
    learning_rate: float = 1e-4
    num_generations: int = field(default=4, metadata={"help": "Samples a clip."})
    num_ppo_epochs: int = field(default=2, metadata={"help": "Steps that learn from the same samples."})
    discount: float = field(default=1.0, metadata={"help": "Of rewards, for each token."})
    lam: float = field(default=0.95, metadata={"help": "GAE's lambda."})
    vf_coef: float = field(default=0.1, metadata={"help": "Weight of the value loss."})
    cliprange_value: float = field(default=0.2, metadata={"help": "Clip range of the change in a value."})

    def __post_init__(self) -> None:
        self._require_positive("num_ppo_epochs", "cliprange_value")
        self._require_at_most(discount=1, lam=1, vf_coef=1e6)
        super().__post_init__()
