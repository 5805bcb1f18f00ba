"""What trainers and evaluation ask of any model family."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file
from torch import Tensor, nn

from apgrpo_hf.errors import InputError

_TRAINED, _REFERENCE = "default", "reference"


@dataclass
class Completions:
    """A group of token sequences for each clip. Tensors are clips by group by tokens."""

    tokens: Tensor
    mask: Tensor
    """True for real tokens, the end token included."""
    temperature: float | None = None
    """Set if sampled. `forward` then scores under the sampler's distribution, banned tokens and all."""
    log_probs: Tensor | None = None
    """What the sampler gave each token."""


class Scores(NamedTuple):
    log_probs: Tensor
    """Clips by group by tokens; zero outside the mask."""
    hidden_states: Tensor | None


class Word(NamedTuple):
    text: str
    probability: float


class Policy(nn.Module, ABC):
    """A model with its processor. Clips are 16 kHz waveforms, and any prompt is the family's business.

    Whatever a group can share (an encoder's output, a prompt's keys and values) is shared inside `sample`
    and `forward`.
    """

    model_class: ClassVar[Any]
    usual_dtype: ClassVar[torch.dtype | str] = "auto"
    config_overrides: ClassVar[dict[str, Any]] = {}
    lora_targets: ClassVar[dict[str, str]]
    """Patterns of module names, for the presets `all`, `encoder` and `decoder`."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__()
        self.model = model
        self.processor = processor
        self.language = language
        self.revisits_clips = False
        """Set by trainers: what frozen weights make of a clip is then worth keeping in memory."""
        self.padding_stride = 1
        """See `pooling`."""
        self.in_lockstep = False
        """Set under ZeRO-3, where `forward` must call the same modules equally often on every process."""
        self.seen_takes: set[str] = set()
        """The fingerprints of what the weights were trained on, as far as is known."""
        self.earlier_stages: list[dict[str, Any]] = []
        """The summaries of the runs behind the adapter."""
        self.end_token: int = processor.tokenizer.eos_token_id

    @classmethod
    @abstractmethod
    def check_language(cls, name: str, language: str) -> None:
        """Refuse a language that the checkpoint lacks, without loading weights."""

    @classmethod
    @abstractmethod
    def load_processor(cls, name: str) -> Any: ...

    @abstractmethod
    def sample(
        self,
        clips: Sequence[np.ndarray],
        group_size: int,
        temperature: float,
        seeds: Sequence[int],
        *,
        scored_next: bool = False,
    ) -> Completions:
        """Draw a group for each clip, from that clip's seed alone. Temperature 0 is greedy.

        `scored_next` promises that the next `forward` with gradients is for these clips and these weights,
        so that it can go on from the sampler's encoding.
        """

    @abstractmethod
    def forward(
        self, clips: Sequence[np.ndarray], completions: Completions, output_hidden_states: bool = False
    ) -> Scores:
        """Score each completion's tokens."""

    @abstractmethod
    def token_ids(self, text: str) -> list[int]:
        """The completion that writes `text`, end token included."""

    @property
    @abstractmethod
    def max_completion_tokens(self) -> int: ...

    @abstractmethod
    def token_limit(self, seconds: float) -> int:
        """Where sampling stops a clip of this length."""

    @abstractmethod
    def layer_stacks(self, seconds: float, text_tokens: int) -> list[tuple[nn.Module, int, int]]:
        """To estimate memory: each stack of layers, its depth, and the rows that a clip puts through it."""

    @classmethod
    def generation_config(cls, name: str) -> Any:
        """The checkpoint's own, for a family that reads it."""
        return None

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def max_samples(self) -> int:
        """In the longest clip that the model takes."""
        return self.processor.feature_extractor.n_samples

    @contextmanager
    def pooling(self, stride: int) -> Iterator[None]:
        """A family that pads clips to a window lets one frame stand for `stride` frames of that padding."""
        before, self.padding_stride = self.padding_stride, stride
        try:
            yield
        finally:
            self.padding_stride = before

    def completions_of(self, texts: Sequence[str]) -> Completions:
        """Known transcripts, as groups of one."""
        rows = [torch.tensor(self.token_ids(text), device=self.device) for text in texts]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)[:, None]
        return Completions(tokens.clamp(min=0), tokens >= 0)

    def texts(self, completions: Completions) -> list[str]:
        """One text a completion, clip after clip."""
        rows = zip(completions.tokens.flatten(0, 1).cpu(), completions.mask.flatten(0, 1).cpu(), strict=True)
        return [self.transcript(tokens[mask].tolist()) for tokens, mask in rows]

    def transcript(self, tokens: list[int]) -> str:
        return self._decode(tokens).strip()

    def finished(self, completions: Completions) -> Tensor:
        """Clips by group: False where the length limit, not the model, ended the text."""
        return ((completions.tokens == self.end_token) & completions.mask).any(dim=-1)

    def greedy(self, clips: Sequence[np.ndarray]) -> Completions:
        return self.sample(clips, 1, 0.0, [0] * len(clips))

    def recognise(self, clips: Sequence[np.ndarray]) -> list[list[Word]]:
        """Each clip's greedy transcript as words, with the mean probability of a word's tokens."""
        completions = self.greedy(clips)
        assert completions.log_probs is not None
        return [
            self._words(tokens[mask].tolist(), log_probs[mask].exp().tolist())
            for tokens, mask, log_probs in zip(
                completions.tokens, completions.mask, completions.log_probs, strict=True
            )
        ]

    def _words(self, tokens: list[int], probabilities: list[float]) -> list[Word]:
        pieces = [self._decode([token]) for token in tokens]
        starts = [index for index, piece in enumerate(pieces) if index == 0 or piece[:1].isspace()]
        words = []
        for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True):
            # Doubt about a comma is not doubt about the word before it.
            voiced = [i for i in range(start, end) if any(c.isalnum() or c == "\ufffd" for c in pieces[i])]
            if text := self._decode(tokens[start:end]).strip():
                words.append(Word(text, float(np.mean([probabilities[i] for i in voiced or [start]]))))
        # A family's `transcript` may leave out words that open the answer.
        return words[max(0, len(self._decode(tokens).split()) - len(self.transcript(tokens).split())) :]

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    @property
    def has_adapter(self) -> bool:
        return isinstance(self.model, PeftModel)

    def add_adapter(self, config: LoraConfig) -> None:
        """Add LoRA. `target_modules` may be one of the `lora_targets` presets, and defaults to `decoder`."""
        if self.has_adapter:
            raise InputError("The model already has an adapter: leave out `peft_config` to continue it.")
        targets = config.target_modules or "decoder"
        if isinstance(targets, str):
            config.target_modules = self.lora_targets.get(targets, targets)
        try:
            self.model = get_peft_model(self.model, config)
        except ValueError as error:
            raise InputError(f"LoRA cannot be added: {error}") from error

    def save_adapter(self, folder: Path) -> None:
        # DeepSpeed trains a bfloat16 copy, and an adapter's file should not depend on the launch.
        weights = {
            name: weight.detach().float()
            for name, weight in self.model.named_parameters()
            if f".{_TRAINED}" in name
        }
        self.model.save_pretrained(
            folder, selected_adapters=[_TRAINED], save_embedding_layers=False, state_dict=weights
        )

    def load_adapter_weights(self, path: Path) -> None:
        set_peft_model_state_dict(self.model, load_file(path), _TRAINED)

    def freeze_reference(self) -> None:
        """Keep a copy of today's adapter for `as_reference`."""
        weights = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        if not any(weight.any() for name, weight in weights.items() if "lora_A" not in name):
            return  # A new adapter changes nothing, so switching it off gives the same policy.
        self.model.add_adapter(_REFERENCE, self.model.peft_config[_TRAINED])
        set_peft_model_state_dict(self.model, weights, _REFERENCE)
        self.model.set_adapter(_TRAINED)

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        """Be the policy that training started from."""
        if _REFERENCE not in self.model.peft_config:
            with self.model.disable_adapter():
                yield
            return
        self.model.set_adapter(_REFERENCE)
        try:
            yield
        finally:
            self.model.set_adapter(_TRAINED)

    def activation_checkpointing_enable(self, **options: Any) -> None:
        self.model.activation_checkpointing_enable(**options)
