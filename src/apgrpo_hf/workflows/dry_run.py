"""Says what a run would do, and about how much memory it needs, without loading weights."""

import math
from typing import Any

import torch
from accelerate import init_empty_weights
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from apgrpo_hf import checkpoints
from apgrpo_hf.errors import InputError
from apgrpo_hf.policies.base import Policy
from apgrpo_hf.policies.loading import load_processor
from apgrpo_hf.workflows.methods import RunArguments
from apgrpo_hf.workflows.recipe import Recipe

_GIB = 2**30
# A float32 weight, its gradient and Adam's two moments.
_BYTES_A_TRAINED_WEIGHT = 16
_RUNTIME_BYTES = 1.5 * _GIB


def describe_run(
    recipe: Recipe,
    family: type[Policy],
    lora: LoraConfig,
    dtype: torch.dtype | None,
    language: str,
    clips: Dataset,
    validation: Dataset,
) -> list[str]:
    args = recipe.training
    stage = args.deepspeed_plugin.zero_stage if args.deepspeed_plugin else 0
    size, accumulation = args.per_device_train_batch_size, args.gradient_accumulation_steps
    steps_an_epoch = math.ceil(math.ceil(len(clips) / (size * args.world_size)) / accumulation)
    steps_an_epoch *= getattr(args, "num_ppo_epochs", 1)
    steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * steps_an_epoch)
    group = getattr(args, "num_generations", 1)
    policy = _empty_policy(recipe.run, family, lora, dtype, language)
    memory = _memory(policy, args, stage, group, max(clips["duration"]))
    total = sum(memory.values())
    lines = [
        f"Launch: {args.world_size} process(es) on {args.device.type}{f', ZeRO-{stage}' if stage else ''}.",
        f"Data: {len(clips)} training and {len(validation)} validation clips.",
        f"A step: {size} clips x {accumulation} batches x {args.world_size} process(es) = "
        f"{args.clips_a_step} clips, with {group} text(s) each.",
        f"Steps: {steps}, at {steps_an_epoch} an epoch.",
        f"Memory a process, estimated for the longest clips: {total / _GIB:.1f} GiB "
        f"({', '.join(f'{name} {size / _GIB:.1f}' for name, size in memory.items())}).",
    ]
    if args.device.type == "cuda" and total > (
        held := torch.cuda.get_device_properties(args.device).total_memory
    ):
        lines.append(f"The GPU has {held / _GIB:.0f} GiB: lower the batch size, and raise the accumulation.")
    return [*lines, "The checks passed. Nothing was written."]


def check_batches(args: Any, clips: int) -> None:
    """Processes repeat clips to fill their batches, which must not be most of a batch."""
    if args.world_size > 1 and clips < (at_once := args.per_device_train_batch_size * args.world_size):
        raise InputError(
            f"{args.world_size} processes take {at_once} clips at once, and there are {clips} to train on. "
            "Lower per_device_train_batch_size, or use fewer processes."
        )


def _empty_policy(
    run: RunArguments, family: type[Policy], lora: LoraConfig, dtype: torch.dtype | None, language: str
) -> Policy:
    name = run.model_name_or_path
    base = checkpoints.base_model(name)
    whole = AutoConfig.from_pretrained(base)
    stored = whole.dtype or torch.float32
    unset_hf_deepspeed_config()
    with init_empty_weights():
        build = getattr(family.model_class, "from_config", None) or family.model_class._from_config
        model = build(
            getattr(whole, "thinker_config", whole),
            dtype=dtype or (stored if family.usual_dtype == "auto" else family.usual_dtype),
        )
        model.tie_weights()
        model.generation_config = family.generation_config(base) or model.generation_config
        policy = family(model, load_processor(family, name, run.codebook), language)
        if run.use_peft:
            policy.add_adapter(LoraConfig.from_pretrained(name) if checkpoints.is_adapter(name) else lora)
        else:
            policy.train_whole(freeze_encoder=run.freeze_encoder)
    return policy


def _memory(policy: Policy, args: Any, stage: int, group: int, seconds: float) -> dict[str, float]:
    trained = sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)
    frozen = sum(weight.nbytes for weight in policy.parameters() if not weight.requires_grad)
    has_copy = policy.trains_whole and args.needs_reference
    reference = sum(weight.nbytes for weight in policy.parameters()) if has_copy else 0
    clips, texts = args.per_device_train_batch_size, group * policy.token_limit(seconds)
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

    activations = sum(kept_for_backward(*stack) for stack in policy.layer_stacks(seconds, texts))
    vocabulary = policy.model.config.get_text_config(decoder=True).vocab_size
    training = {"activations": activations, "logits": 2 * 4 * clips * texts * vocabulary}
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
