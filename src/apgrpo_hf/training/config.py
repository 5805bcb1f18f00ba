"""The trainers' settings. Names follow TRL's, but batch sizes count clips, not completions."""

import os
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields
from datetime import timedelta
from typing import Any, ClassVar

import torch
from accelerate import DistributedType
from transformers import TrainingArguments

from apgrpo_hf.audio.perturbation import parse_snr
from apgrpo_hf.errors import InputError
from apgrpo_hf.hardware import DEVICE_SETTING
from apgrpo_hf.hardware.devices import best_device
from apgrpo_hf.hub.pushing import Destination
from apgrpo_hf.metrics.ras import ALPHA
from apgrpo_hf.models.internals import use_one_gpu
from apgrpo_hf.training.selection import HIGHER_IS_BETTER
from apgrpo_hf.training.sharding import is_deepspeed_launch, start_deepspeed_on_cpus

_LOSS_TYPES = ("dapo", "grpo", "bnpo", "dr_grpo")
_UNHONOURED = {
    "the loss is the method's own": (
        "label_smoothing_factor",
        "neftune_noise_alpha",
        "label_names",
        "average_tokens_across_devices",
    ),
    "the policy runs the model itself": (
        "use_liger_kernel",
        "liger_kernel_config",
        "use_cache",
        "remove_unused_columns",
        "include_num_input_tokens_seen",
    ),
    "validation transcribes the clips, first before training, and computes its own figures": (
        *("prediction_loss_only", "batch_eval_metrics", "include_for_metrics", "eval_accumulation_steps"),
        *("eval_do_concat_batches", "eval_use_gather_object", "bf16_full_eval", "fp16_full_eval"),
        *("eval_on_start", "do_predict"),
    ),
    "a push is one commit to the main branch, after training": (
        "hub_strategy",
        "hub_always_push",
        "hub_revision",
    ),
    "several processes run under DDP or DeepSpeed, and share one folder": (
        "fsdp",
        "fsdp_config",
        "parallelism_config",
        "save_on_each_node",
    ),
    "the batch size is part of what a run resumes by": ("auto_find_batch_size",),
    "a run could not resume without its optimizer": ("save_only_model",),
    "the best weights are always the ones saved": ("load_best_model_at_end",),
}


def refuse_unhonoured_keys(args: TrainingArguments, keys: Iterable[str] | None = None) -> None:
    """Any of these that is not at its default. With `keys`, only among those."""
    defaults = {each.name: None if each.default is MISSING else each.default for each in fields(args)}
    for reason, unhonoured in _UNHONOURED.items():
        for key in unhonoured:
            value = getattr(args, key)
            if (keys is None or key in keys) and _stated(value) != _stated(defaults[key]):
                raise InputError(f"Leave out {key}: {reason}.")


def keep_to_chosen_gpu(args: TrainingArguments) -> None:
    """Several processes each get theirs from the launcher."""
    is_alone = args.distributed_state.distributed_type == DistributedType.NO
    if is_alone and not args.use_cpu and (device := best_device()).type == "cuda":
        use_one_gpu(args, device)


def _refuse_a_launch_for_gpus() -> None:
    """Unless the CPU was asked for, in any of the ways that there are."""
    setting = os.environ.get
    is_meant = (
        "cpu" in (setting(DEVICE_SETTING), setting("DS_ACCELERATOR"))
        or setting("CUDA_VISIBLE_DEVICES") in ("", "-1")
        or setting("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
    )
    # The count comes from the driver, and so includes a GPU whose driver is too old for this torch.
    if not is_meant and (
        is_deepspeed_launch() or int(setting("WORLD_SIZE", "1")) > 1 or torch.cuda.device_count()
    ):
        raise InputError(
            f"This launch is for a GPU, and torch {torch.__version__} can use none here. "
            "Its driver may be too old. To train on the CPU, set `use_cpu: true`."
        )


def _stated(value: Any) -> Any:
    """The parser has several ways to say that something is off."""
    return None if value == "no" else value or None


@dataclass
class SpeechTrainingConfig(TrainingArguments):
    choosers: ClassVar[tuple[str, ...]]
    """What `metric_for_best_model` may be."""
    orders: ClassVar[tuple[str, ...]] = ("random", "sequential", "group_by_length")

    metric_for_best_model: str | None = field(
        default=None,
        metadata={"help": "What chooses the saved adapter on validation: reward, wer, ras or last."},
    )
    augment: bool = field(default=False, metadata={"help": "Distort what the policy hears in training."})
    spec_augment: bool = field(default=False, metadata={"help": "Heavily distort the model's features."})
    spec_augment_strength: float = field(default=1.0, metadata={"help": "Below 1, it masks less."})
    tempo: float | None = field(
        default=None, metadata={"help": "The model hears clips this many times as fast, from now on."}
    )
    padding_stride: int = field(
        default=1, metadata={"help": "In training, one frame stands for this many of Whisper's padding."}
    )
    snr: list[str] | None = field(
        default=None, metadata={"help": "White noise: each clip gets one of these, in dB or `clean`."}
    )
    ras_alpha: float = field(default=ALPHA, metadata={"help": "What RAS charges a word for a placeholder."})
    eval_strategy: str = "epoch"
    eval_on_start: bool = True
    remove_unused_columns: bool = False
    length_column_name: str = "duration"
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
        self._require_at_most(ras_alpha=1, spec_augment_strength=1)
        if self.tempo is not None and not 0.5 <= self.tempo <= 2:
            raise InputError(f"tempo must lie between 0.5 and 2, not {self.tempo}.")
        if self.push_to_hub:
            self.destination()
        refuse_unhonoured_keys(self)
        if self.greater_is_better not in (None, self.metric_for_best_model in HIGHER_IS_BETTER):
            raise InputError(
                f"Leave out greater_is_better: {self.metric_for_best_model} has its own direction."
            )
        self.greater_is_better: bool | None = self.metric_for_best_model in HIGHER_IS_BETTER
        if self.train_sampling_strategy not in self.orders:
            raise InputError(f"train_sampling_strategy must be {' or '.join(self.orders)} for this method.")
        self._require_positive(
            "learning_rate",
            "per_device_train_batch_size",
            "per_device_eval_batch_size",
            "gradient_accumulation_steps",
            "num_train_epochs",
            "padding_stride",
        )
        self.use_cpu: bool
        if not self.use_cpu and best_device().type == "cpu":
            _refuse_a_launch_for_gpus()
            # Otherwise each process would train alone, unaware of the others, and bf16 would be refused.
            self.use_cpu = True
        if self.use_cpu and is_deepspeed_launch():
            start_deepspeed_on_cpus(timedelta(seconds=self.ddp_timeout))
            self.accelerator_config = {"use_configured_state": True}
        super().__post_init__()
        keep_to_chosen_gpu(self)

    @property
    def clips_a_step(self) -> int:
        return self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size

    @property
    def steps_a_rollout(self) -> int:
        """That learn from the same clips and samples."""
        return 1

    @property
    def needs_reference(self) -> bool:
        """Whether training also runs the starting model."""
        return False

    @property
    def usage(self) -> dict[str, Any]:
        """How the policy is used in training."""
        return {"padding_stride": self.padding_stride}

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
class ListeningConfig(SpeechTrainingConfig):
    listen_again: bool = field(
        default=False,
        metadata={"help": "Before each epoch, the model makes its own part of the evidence anew."},
    )
    least_change: float = field(
        default=0.0, metadata={"help": "Stop once listening again changes a smaller share of the words."}
    )

    def __post_init__(self) -> None:
        self._require_at_most(least_change=1)
        super().__post_init__()


@dataclass
class SpeechSFTConfig(SpeechTrainingConfig):
    """The settings of `SpeechSFTTrainer`. Validation WER chooses the checkpoint.

    It takes the keys of `transformers.TrainingArguments`, and refuses those that it would not honour. Batch
    sizes count clips. `augment`, `snr`, `padding_stride` and `metric_for_best_model` work with every method.

    Args:
        input_dropout: On the audio's encoding.

    Example:
        ```python
        from apgrpo_hf import SpeechSFTConfig

        args = SpeechSFTConfig(output_dir="runs/mine", num_train_epochs=4, augment=True)
        ```
    """

    learning_rate: float = 5e-4
    metric_for_best_model: str | None = "wer"
    choosers: ClassVar[tuple[str, ...]] = ("wer", "ras", "last")
    input_dropout: float = field(default=0.0, metadata={"help": "On the audio's encoding."})

    def __post_init__(self) -> None:
        self._require_at_most(input_dropout=0.9)
        super().__post_init__()

    @property
    def usage(self) -> dict[str, Any]:
        return super().usage | {"input_dropout": self.input_dropout}


@dataclass
class SpeechSelfTrainingConfig(SpeechSFTConfig, ListeningConfig):
    """The settings of `SpeechSelfTrainer`.

    It takes the keys of `transformers.TrainingArguments`, and refuses those that it would not honour. Batch
    sizes count clips. `augment`, `snr`, `padding_stride` and `metric_for_best_model` work with every method.

    Args:
        metric_for_best_model: `last`, the last checkpoint not to loop or shrink; or `wer`, given transcripts.
        listen_again: Before each epoch, the model makes its own part of the evidence anew.
        use_transcripts: A clip that has a person's transcript learns that instead.

    Example:
        ```python
        from apgrpo_hf import SpeechSelfTrainingConfig

        args = SpeechSelfTrainingConfig(output_dir="runs/mine", augment=True)
        ```
    """

    metric_for_best_model: str | None = "last"
    choosers = ("last", "wer")
    use_transcripts: bool = field(
        default=False, metadata={"help": "A clip that has a transcript learns that."}
    )


@dataclass
class SpeechPlaceholderConfig(SpeechSFTConfig):
    """The settings of `SpeechPlaceholderTrainer`. Validation RAS chooses the checkpoint.

    It takes the keys of `transformers.TrainingArguments`, and refuses those that it would not honour. Batch
    sizes count clips. `augment`, `snr`, `padding_stride` and `metric_for_best_model` work with every method.

    Args:
        placeholder_for_each: Wrong `token`, `stretch` or `word`.
        transcript_share: How often a clip, or with `word` a word, is spelt out and not marked.
        ras_alpha: What RAS charges for each word that a placeholder covers.

    Example:
        ```python
        from apgrpo_hf import SpeechPlaceholderConfig

        args = SpeechPlaceholderConfig(output_dir="runs/mine", placeholder_for_each="word", snr=["clean", 0])
        ```
    """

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
    choosers: ClassVar[tuple[str, ...]] = ("reward", "wer", "ras")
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
    epsilon_high: float | None = field(default=None, metadata={"help": "Its upper side; epsilon if unset."})
    max_completion_length: int | None = field(
        default=None, metadata={"help": "Stop a sample at this many tokens, if its clip's length has not."}
    )
    log_completions: bool = field(
        default=False,
        metadata={"help": "At each logging step, write its samples into output_dir/completions."},
    )

    def __post_init__(self) -> None:
        self._require_positive("num_generations", "temperature", "top_p", "epsilon", "kl_interval")
        self._require_positive(
            *(key for key in ("epsilon_high", "max_completion_length") if getattr(self, key) is not None)
        )
        if self.kl_target is not None:
            self._require_positive("kl_target", "beta")
        self._require_at_most(top_p=1, beta=1e6, kl_rate=0.5)
        super().__post_init__()

    @property
    def needs_reference(self) -> bool:
        return self.beta > 0

    @property
    def clip_range(self) -> tuple[float, float]:
        return 1 - self.epsilon, 1 + (self.epsilon_high or self.epsilon)


@dataclass
class SpeechGRPOConfig(SpeechRLConfig, ListeningConfig):
    """The settings of `SpeechGRPOTrainer`. By default validation reward chooses the checkpoint.

    It takes the keys of `transformers.TrainingArguments`, and refuses those that it would not honour. Batch
    sizes count clips. `augment`, `snr`, `padding_stride` and `metric_for_best_model` work with every method.

    Args:
        num_generations: Samples for each clip.
        temperature: Of the sampler. `top_p` narrows it.
        beta: The weight of the KL to the starting policy. With `kl_target` it adapts.
        epsilon: The clip range of the probability ratio.
        reward_weights: One for each reward.
        loss_type: How tokens are weighed, as in TRL: `dapo`, `grpo`, `bnpo` or `dr_grpo`.
        num_iterations: Steps that learn from the same samples.
        scale_rewards: `group` divides advantages by their group's spread, and `none` does not.
        listen_again: Before each epoch, the model makes its own part of the evidence anew.
        anchor_sample: Put the anchor model's transcript into each group, in place of one sample.
        mu: The starting weight of anchor coverage in the advantage. It moves by `mu_learning_rate` and
            `mu_momentum`, up to `mu_max`, to hold the mean gate at `coverage_target`.

    Example:
        ```python
        from apgrpo_hf import SpeechGRPOConfig

        args = SpeechGRPOConfig(output_dir="runs/mine", num_generations=8, anchor_sample=True)
        ```
    """

    choosers = ("reward", "wer", "ras", "last")
    loss_type: str = field(default="dapo", metadata={"choices": list(_LOSS_TYPES)})
    num_iterations: int = field(default=1, metadata={"help": "Steps that learn from the same samples."})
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
        if self.listen_again and self.metric_for_best_model == "reward":
            raise InputError(
                "With listen_again, set metric_for_best_model to last or wer: the validation clips keep the "
                "untrained model's evidence, by which that model would always score best."
            )
        if self.loss_type not in _LOSS_TYPES:
            raise InputError(f"loss_type must be {' or '.join(_LOSS_TYPES)}, not {self.loss_type}.")
        if self.loss_type == "dr_grpo" and not self.max_completion_length:
            raise InputError("The dr_grpo loss divides by max_completion_length, so set that.")
        self._require_positive("num_iterations")
        if self.num_iterations > 1 and self.train_sampling_strategy != "random":
            raise InputError("With num_iterations above 1, train_sampling_strategy must be random.")
        if self.num_generations < 2:
            raise InputError("num_generations must be at least 2: samples are judged against each other.")
        self._require_at_most(mu=self.mu_max, mu_learning_rate=1e6, mu_momentum=1, coverage_target=1)
        super().__post_init__()

    @property
    def steps_a_rollout(self) -> int:
        return self.num_iterations


@dataclass
class SpeechPPOConfig(SpeechRLConfig):
    """The settings of `SpeechPPOTrainer`. By default validation reward chooses the checkpoint.

    It takes the keys of `transformers.TrainingArguments`, and refuses those that it would not honour. Batch
    sizes count clips. `augment`, `snr`, `padding_stride` and `metric_for_best_model` work with every method.

    Args:
        num_generations: Samples for each clip.
        temperature: Of the sampler. `top_p` narrows it.
        beta: The weight of the KL to the starting policy. With `kl_target` it adapts.
        epsilon: The clip range of the probability ratio.
        reward_weights: One for each reward.
        num_ppo_epochs: Steps that learn from the same samples.
        discount: With `lam`, of generalised advantage estimation.
        vf_coef: The weight of the value loss, whose clip range is `cliprange_value`.

    Example:
        ```python
        from apgrpo_hf import SpeechPPOConfig

        args = SpeechPPOConfig(output_dir="runs/mine", num_generations=4, num_ppo_epochs=2)
        ```
    """

    orders = ("random",)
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

    @property
    def steps_a_rollout(self) -> int:
        return self.num_ppo_epochs
