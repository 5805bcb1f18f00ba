"""Which of a model's weights are trained, how they are stored, and what they were before training."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file
from torch import nn

from apgrpo_hf.errors import InputError
from apgrpo_hf.models.checkpoint import ADAPTER_WEIGHTS, MODEL_WEIGHTS
from apgrpo_hf.models.run import Lineage
from apgrpo_hf.models.weights import PRETRAINING_MASK, keep_weights_whole
from apgrpo_hf.policies.weights.dropout import remove_dropout
from apgrpo_hf.policies.weights.token_rows import avoid_table_copies

PRESETS = ("all", "encoder", "decoder")
_TRAINED, _REFERENCE = "default", "reference"


class Trainable(nn.Module):
    lora_targets: ClassVar[dict[str, str]]
    """Patterns of module names, for those of `PRESETS` that it has. The first is the default."""
    may_train_whole: ClassVar[bool] = True

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        avoid_table_copies(model)
        remove_dropout(model)
        for module in model.modules():
            # On the first validation, bitsandbytes would repack its weights into a form that has no gradient.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False
        self.lineage = Lineage(model.name_or_path)
        self.revision: str | None = None
        """Of the base model on the Hub, which a new adapter records."""
        self.processor = processor
        self.trains_whole = False
        self._reassigned_tokens: list[int] = []
        # In a list, so that neither DDP nor DeepSpeed takes it for a part of this module.
        self._whole_reference: list[nn.Module] = []

    def _encoder_modules(self) -> list[nn.Module]:
        return []

    @property
    def bare_model(self) -> Any:
        """Without PEFT's wrapper, but with any adapter's layers."""
        return self.model.get_base_model() if self.has_adapter else self.model

    @property
    def has_adapter(self) -> bool:
        return isinstance(self.model, PeftModel)

    @property
    def weights_file(self) -> str:
        return ADAPTER_WEIGHTS if self.has_adapter else MODEL_WEIGHTS

    def merge_adapter(self) -> None:
        """In float32: in fewer bits, rounding would lose the adapter's smallest changes."""
        if self.has_adapter:
            self.model = self.model.float().merge_and_unload(safe_merge=True)

    def train_whole(self, *, freeze_encoder: bool = False) -> None:
        """Train the model's own weights, with any adapter merged into them first."""
        if not self.may_train_whole:
            raise InputError(f"{self.model.name_or_path} can be trained only with LoRA.")
        self.merge_adapter()
        self.model.requires_grad_(True)
        nn.ModuleList(self._encoder_modules()).requires_grad_(not freeze_encoder)
        for name, weight in self.model.named_parameters():
            weight.requires_grad &= PRETRAINING_MASK not in name
        self.trains_whole = True

    @classmethod
    def resolve_targets(cls, targets: Any, name: str) -> Any:
        """A LoRA config's `target_modules`, with a preset or None replaced by the family's pattern."""
        if targets and not isinstance(targets, str) and len(targets) == 1 and set(targets) <= set(PRESETS):
            (targets,) = targets
        targets = targets or next(iter(cls.lora_targets))
        if targets in PRESETS and targets not in cls.lora_targets:
            raise InputError(f"{name} has no {targets} to train. Give LoRA {' or '.join(cls.lora_targets)}.")
        return cls.lora_targets[targets] if targets in PRESETS else targets

    def add_adapter(self, config: LoraConfig) -> None:
        """Add LoRA. `target_modules` may be one of the `PRESETS`."""
        if self.has_adapter or self.trains_whole:
            raise InputError("The model is ready to train: leave out `peft_config` to continue with it.")
        config = copy.copy(config)
        config.target_modules = self.resolve_targets(config.target_modules, self.model.name_or_path)
        # PEFT's task wrappers pass `input_ids`, which a speech model does not take.
        config.task_type = None
        if rows := self._reassigned_tokens:
            tables = (self.model.get_input_embeddings(), self.model.get_output_embeddings())
            untied = {name: rows for name, module in self.model.named_modules() if module in tables}
            config.trainable_token_indices = rows if tables[0].weight is tables[1].weight else untied
        keep_weights_whole()
        try:
            self.model = get_peft_model(self.model, config, revision=self.revision)
        except ValueError as error:
            raise InputError(f"LoRA cannot be added: {error}") from error
        avoid_table_copies(self.model)

    def _reassign(self, tokens: list[int]) -> None:
        """These tokens now mean something else, so an adapter must train their embeddings too."""
        self._reassigned_tokens = [*self._reassigned_tokens, *tokens]
        if self.has_adapter:
            config, learnt = self.model.peft_config[_TRAINED], self._adapter_weights()
            self.model = self.model.unload()
            self.add_adapter(config)
            weights = self._adapter_weights()
            for name, weight in learnt.items():
                # The rows of the tokens that it trained before come first.
                weights[name][: len(weight)] = weight
            set_peft_model_state_dict(self.model, weights, _TRAINED)

    def _adapter_weights(self) -> dict[str, Any]:
        return get_peft_model_state_dict(self.model, save_embedding_layers=False)

    def save(self, folder: Path) -> None:
        """A plain PEFT adapter, or without one, a plain checkpoint."""
        if not self.has_adapter:
            # One file with the module's own names, for `load_weights`.
            self.model.save_pretrained(folder, max_shard_size="999GB", save_original_format=False)
            self.processor.save_pretrained(folder)
            return
        # DeepSpeed trains a bfloat16 copy, and an adapter's file should not depend on the launch.
        weights = {
            name: weight.detach().float()
            for name, weight in self.model.named_parameters(remove_duplicate=False)
            if f".{_TRAINED}" in name
        }
        self.model.save_pretrained(
            folder, selected_adapters=[_TRAINED], save_embedding_layers=False, state_dict=weights
        )
        # `pipeline` looks for it beside the adapter, and for all else in the base model.
        if extractor := getattr(self.processor, "feature_extractor", None):
            extractor.save_pretrained(folder)
        if self.model.peft_config[_TRAINED].trainable_token_indices:
            self.save_vocabulary(folder)

    def save_vocabulary(self, folder: Path) -> None:
        """What says which token means what."""
        self.processor.tokenizer.save_pretrained(folder)

    def load_weights(self, path: Path) -> None:
        if self.has_adapter:
            set_peft_model_state_dict(self.model, load_file(path), _TRAINED)
        # Not strict, since the file holds tied weights once.
        elif unknown := self.model.load_state_dict(load_file(path), strict=False).unexpected_keys:
            raise InputError(f"{path} is of another model: it has the weights {unknown[0]}.")

    def freeze_reference(self) -> None:
        """Keep a copy of today's weights for `as_reference`."""
        if not self.has_adapter:
            self._whole_reference = [copy.deepcopy(self.model).requires_grad_(False).eval()]
            return
        weights = self._adapter_weights()
        if not any(weight.any() for name, weight in weights.items() if "lora_A" not in name):
            return  # A new adapter changes nothing, so switching it off gives the same policy.
        keep_weights_whole()
        self.model.add_adapter(_REFERENCE, self.model.peft_config[_TRAINED])
        set_peft_model_state_dict(self.model, weights, _REFERENCE)
        self.model.set_adapter(_TRAINED)

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        """Be the policy that training started from."""
        if self._whole_reference:
            trained, reference = self.model, self._whole_reference[0]
            # Tensor by tensor: DeepSpeed casts the weights, and leaves RoPE's frequencies in float32.
            models = dict(chain(trained.named_parameters(), trained.named_buffers()))
            for name, own in chain(reference.named_parameters(), reference.named_buffers()):
                own.data = own.data.to(models[name].device, models[name].dtype)
            self.model = reference
            try:
                yield
            finally:
                self.model = trained
        else:
            from trl.trainer.utils import use_adapter

            with use_adapter(self.model, _REFERENCE if _REFERENCE in self.model.peft_config else None):
                yield

    def activation_checkpointing_enable(self, **options: Any) -> None:
        self.model.activation_checkpointing_enable(**options)
