"""Says what a run would do, and about how much memory it needs, without loading weights."""

import math
from typing import Any

import torch
from accelerate import init_empty_weights
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig

from apgrpo_hf.errors import InputError
from apgrpo_hf.models.internals import empty_model
from apgrpo_hf.models.weights import keep_weights_whole
from apgrpo_hf.planning.arguments import RunArguments
from apgrpo_hf.policies.abilities import EstimatesMemory
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import PolicySource

_GIB = 2**30
# A float32 weight, its gradient and Adam's two moments.
_BYTES_A_TRAINED_WEIGHT = 16
_RUNTIME_BYTES = 1.5 * _GIB


def describe_run(args: Any, policy: Policy | None, clips: Dataset, validation: Dataset) -> list[str]:
    """`policy` is an `empty_policy`."""
    stage = args.deepspeed_plugin.zero_stage if args.deepspeed_plugin else 0
    size, accumulation = args.per_device_train_batch_size, args.gradient_accumulation_steps
    steps_an_epoch = math.ceil(math.ceil(len(clips) / (size * args.world_size)) / accumulation)
    steps_an_epoch *= args.steps_a_rollout
    steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * steps_an_epoch)
    group = getattr(args, "num_generations", 1)
    lines = [
        f"Launch: {args.world_size} process(es) on {args.device.type}{f', ZeRO-{stage}' if stage else ''}.",
        f"Data: {len(clips)} training and {len(validation)} validation clips.",
        f"A step: {size} clips x {accumulation} batches x {args.world_size} process(es) = "
        f"{args.clips_a_step} clips, with {group} text(s) each.",
        f"Steps: {steps}, at {steps_an_epoch} an epoch.",
    ]
    memory = (
        _describe_memory(estimate_memory(policy, args, stage, group, max(clips["duration"])), args)
        if policy
        else []
    )
    return [*lines, *memory, "The checks passed. Nothing was written."]


def _describe_memory(memory: dict[str, float], args: Any) -> list[str]:
    total = sum(memory.values())
    lines = [
        f"Memory a process, estimated for the longest clips: {total / _GIB:.1f} GiB "
        f"({', '.join(f'{name} {size / _GIB:.1f}' for name, size in memory.items())})."
    ]
    if args.device.type == "cuda" and total > (
        held := torch.cuda.get_device_properties(args.device).total_memory
    ):
        lines.append(f"The GPU has {held / _GIB:.0f} GiB: lower the batch size, and raise the accumulation.")
    return lines


def check_batches(args: Any, clips: int) -> None:
    """Processes repeat clips to fill their batches, which must not be most of a batch."""
    if args.world_size > 1 and clips < (at_once := args.per_device_train_batch_size * args.world_size):
        raise InputError(
            f"{args.world_size} processes take {at_once} clips at once, and there are {clips} to train on. "
            "Lower per_device_train_batch_size, or use fewer processes."
        )


def empty_policy(
    source: PolicySource, run: RunArguments, lora: LoraConfig | None, dtype: torch.dtype | None
) -> Policy | None:
    """The policy with no weights behind it. None if its memory cannot be estimated."""
    family, checkpoint = source.family, source.checkpoint
    if not issubclass(family, EstimatesMemory) or run.load_in_4bit or run.load_in_8bit:
        return None
    whole = checkpoint.base.load(AutoConfig)
    usual = (whole.dtype or torch.float32) if family.usual_dtype == "auto" else family.usual_dtype
    keep_weights_whole()
    with init_empty_weights():
        model = empty_model(family.model_class, getattr(whole, "thinker_config", whole), dtype=dtype or usual)
        model.tie_weights()
        if settings := family.generation_config(checkpoint.base):
            model.generation_config = settings
        policy = family(model, source.processor(), source.language)
        if lora is None:
            policy.train_whole(freeze_encoder=run.freeze_encoder)
        else:
            policy.add_adapter(checkpoint.load(LoraConfig) if checkpoint.is_adapter else lora)
    return policy


def estimate_memory(policy: Policy, args: Any, stage: int, group: int, seconds: float) -> dict[str, float]:
    assert isinstance(policy, EstimatesMemory)
    trained = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
    frozen = sum(weight.nbytes for weight in policy.parameters() if not weight.requires_grad)
    has_copy = policy.trains_whole and args.needs_reference
    reference = sum(weight.nbytes for weight in policy.parameters()) if has_copy else 0
    clips = args.per_device_train_batch_size
    width = 2 if args.bf16 or args.fp16 else policy.model.dtype.itemsize

    def kept_for_backward(part: torch.nn.Module, layers: int, rows: int) -> float:
        """About the input and the output of every linear layer, or with checkpointing, of one block's."""
        linear = [
            each
            for name, each in part.named_modules()
            if isinstance(each, torch.nn.Linear) and "lora_" not in name
        ]
        features: float = sum(each.in_features + each.out_features for each in linear)
        if not any(weight.requires_grad for weight in part.parameters()):
            features /= layers
        elif args.activation_checkpointing:
            features = 2 * features / layers + layers * linear[0].in_features
        return clips * rows * features * width

    activations = sum(kept_for_backward(*stack) for stack in policy.layer_stacks(seconds, group))
    training = {"activations": activations, "logits": 2 * 4 * clips * policy.logit_count(seconds, group)}
    if stage == 3:
        # Sampling gathers the whole model beside its shard, and training does not.
        gathered = {"gathered weights": frozen}
        training = max(training, gathered, key=lambda parts: sum(parts.values()))
    return {
        "frozen weights": frozen / (args.world_size if stage == 3 else 1) + reference,
        "trained weights and optimizer": trained
        * (4 + (_BYTES_A_TRAINED_WEIGHT - 4) / (args.world_size if stage else 1)),
        **training,
        "runtime": _RUNTIME_BYTES,
    }
