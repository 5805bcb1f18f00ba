"""What trainers and inference ask of any model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import AutoProcessor

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.completions import Completions, Scores, Word
from apgrpo_hf.policies.distortion import Distortion
from apgrpo_hf.policies.shortcuts import POOLED_PADDING, shortcuts
from apgrpo_hf.policies.weights.trainable import Trainable

# At 16, turbo strays over half as far again from its exact log-probabilities on severe speech.
_CPU_PADDING_STRIDE = 8


@dataclass(frozen=True)
class Usage:
    """How a policy is being used just now. See `Policy.using`."""

    revisits_clips: bool = False
    """What frozen weights make of a clip is worth keeping in memory."""
    padding_stride: int = 1
    """A family that pads clips to a window lets one frame stand for this many frames of padding."""
    input_dropout: float = 0.0
    """On the audio's encoding, when `forward` runs in training mode."""
    distortion: Distortion | None = None
    """What a family that takes `spec_augment` does to its features."""
    max_completion_length: int | None = None
    """A family that writes token by token stops a sample there, if not before."""
    activation_bytes: float = float("inf")
    """Past about this much, Whisper's encoder keeps no more for the backward pass, and computes it again."""
    in_lockstep: bool = False
    """Under ZeRO-3, `forward` must call the same modules equally often on every process."""


class Policy(Trainable, ABC):
    """A model with its processor. Clips are 16 kHz waveforms, and any prompt is the family's business.

    A family must give `sample`, `forward`, `texts`, `words` and `completions_of`, with `model_class` and
    `lora_targets`. All else has a default, and `abilities` has what only some can do. Whatever a group
    can share (an encoder's output, a prompt's keys and values) is shared inside `sample` and `forward`.
    """

    model_class: ClassVar[Any]
    usual_dtype: ClassVar[torch.dtype | str] = "auto"
    takes_codebook: ClassVar[bool] = False
    refused_keys: ClassVar[dict[str, str]] = {
        "spec_augment": "only Whisper's and CTC models' features are distorted"
    }
    """Settings that the family cannot honour, each with the reason."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor)
        self.language = language
        self.usage = Usage()
        self._held: dict[int, tuple[np.ndarray, Tensor]] | None = None

    @abstractmethod
    def sample(
        self,
        clips: Sequence[np.ndarray],
        group_size: int,
        temperature: float,
        seeds: Sequence[int],
        *,
        top_p: float = 1.0,
        scored_next: bool = False,
    ) -> Completions:
        """Draw a group for each clip, from that clip's seed alone. Temperature 0 is greedy.

        `top_p` narrows the draw, but as in TRL, not the distribution that gives the log-probabilities.
        `scored_next` promises that the next `forward` with gradients is for these clips and these weights,
        so that it can go on from the sampler's pass.
        """

    @abstractmethod
    def forward(self, clips: Sequence[np.ndarray], completions: Completions) -> Scores:
        """Score each completion."""

    @abstractmethod
    def texts(self, completions: Completions) -> list[str]:
        """One text for each completion, clip after clip."""

    @abstractmethod
    def words(self, completions: Completions) -> list[list[Word]]:
        """Each sampled completion's text as words, with the mean probability of a word's tokens."""

    @abstractmethod
    def completions_of(self, texts: Sequence[str]) -> Completions:
        """Known transcripts, as groups of one."""

    @classmethod
    def check(cls, checkpoint: Checkpoint, language: str) -> None:
        """Refuse a base model that cannot write the language, without loading weights."""

    @classmethod
    def load_processor(cls, checkpoint: Checkpoint) -> Any:
        return checkpoint.load(AutoProcessor)

    @classmethod
    def takes_tempo(cls, processor: Any) -> bool:
        """Whether it can hear clips faster or slower, in a way that its saved settings can state."""
        return False

    @property
    def usual_padding_stride(self) -> int:
        """Outside a training step."""
        is_pooled = POOLED_PADDING in shortcuts(self.model.config.to_dict(), self.device)
        return _CPU_PADDING_STRIDE if is_pooled else 1

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def max_samples(self) -> float:
        """In the longest clip that the model takes."""
        return float("inf")

    def obstacle(self, text: str, seconds: float, *, as_sample: bool = False) -> str | None:
        """Why the model cannot learn `text` for a clip this long, or could not have drawn it; else None."""
        return None

    def note_rows(self, rows: Sequence[Mapping[str, Any]], clips: Sequence[np.ndarray]) -> None:
        """A family may spare itself work by what a dataset holds for these clips."""

    def greedy(self, clips: Sequence[np.ndarray]) -> Completions:
        return self.sample(clips, 1, 0.0, [0] * len(clips))

    @contextmanager
    def hearing_once(self) -> Iterator[None]:
        """For several passes without gradients over the same clips, with the same weights."""
        before, self._held = self._held, {} if self._held is None else self._held
        try:
            yield
        finally:
            self._held = before

    def _heard(
        self, clips: Sequence[np.ndarray], hear: Callable[[Sequence[np.ndarray]], Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """A family passes its work on the audio through this, for `hearing_once`."""
        if self._held is None:
            return hear(clips)
        if new := [clip for clip in clips if id(clip) not in self._held]:
            # Each clip is held too, so that no other can get its id.
            self._held |= {id(pair[0]): pair for pair in zip(new, hear(new), strict=True)}
        return [self._held[id(clip)][1] for clip in clips]

    @contextmanager
    def using(self, **changes: Any) -> Iterator[None]:
        """Change fields of `usage` for a while."""
        before, self.usage = self.usage, replace(self.usage, **changes)
        try:
            yield
        finally:
            self.usage = before
