"""What trainers and evaluation ask of any model family."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import regex
import torch
from torch import Tensor, nn

from apgrpo_hf.placeholder import PLACEHOLDER
from apgrpo_hf.policies.trainable import Trainable
from apgrpo_hf.policies.vocabulary import placeholder_token

_HAN = regex.compile(r"\p{Han}")


@dataclass
class Completions:
    """A group of token sequences for each clip. Tensors are clips by group by tokens."""

    tokens: Tensor
    mask: Tensor
    """True for real tokens, the end token included."""
    temperature: float | None = None
    """Set if sampled. `forward` then scores under the sampler's distribution, banned tokens and all."""
    log_probs: Tensor | None = None
    """What the sampler gave each token; NaN for a text that it did not write."""
    values: Tensor | None = None
    """What a value head expected before each token was drawn."""


class Scores(NamedTuple):
    log_probs: Tensor
    """Clips by group by tokens; zero outside the mask."""
    values: Tensor | None
    """Likewise, from a policy with a value head."""


class Word(NamedTuple):
    text: str
    probability: float


class Policy(Trainable, ABC):
    """A model with its processor. Clips are 16 kHz waveforms, and any prompt is the family's business.

    Whatever a group can share (an encoder's output, a prompt's keys and values) is shared inside `sample`
    and `forward`.
    """

    model_class: ClassVar[Any]
    usual_dtype: ClassVar[torch.dtype | str] = "auto"
    config_overrides: ClassVar[dict[str, Any]] = {}
    takes_codebook: ClassVar[bool] = False
    opening: ClassVar[str] = ""
    """What the model writes before its first word."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor)
        self.language = language
        self.revisits_clips = False
        """Set by trainers: what frozen weights make of a clip is then worth keeping in memory."""
        self.padding_stride = 1
        """See `pooling`."""
        self.input_dropout = 0.0
        """On the audio's encoding, when `forward` runs in training mode."""
        self.value_head: nn.Linear | None = None
        self.in_lockstep = False
        """Set under ZeRO-3, where `forward` must call the same modules equally often on every process."""
        self.seen_takes: set[str] = set()
        """The fingerprints of what the weights were trained on, as far as is known."""
        self.origin: str = model.name_or_path
        """The model that the first stage of training started from."""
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
        top_p: float = 1.0,
        scored_next: bool = False,
    ) -> Completions:
        """Draw a group for each clip, from that clip's seed alone. Temperature 0 is greedy.

        `top_p` narrows the draw, but as in TRL, not the distribution that gives the log-probabilities.
        `scored_next` promises that the next `forward` with gradients is for these clips and these weights,
        so that it can go on from the sampler's encoding.
        """

    @abstractmethod
    def forward(self, clips: Sequence[np.ndarray], completions: Completions) -> Scores:
        """Score each completion's tokens."""

    @abstractmethod
    def add_placeholder(self) -> None:
        """Let the model write `<ph>`, as one token. It does nothing if the model can already."""

    @abstractmethod
    def forbid_placeholder(self) -> None:
        """Make the model guess where it would abstain."""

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

    def note_rows(self, rows: Sequence[Mapping[str, Any]], clips: Sequence[np.ndarray]) -> None:
        """A family may spare itself work by what a dataset holds for these clips."""

    def add_value_head(self) -> nn.Linear:
        """It starts at zero, so that it puts no noise into the first advantages."""
        width = self.model.get_output_embeddings().weight.shape[-1]
        self.value_head = nn.Linear(width, 1, device=self.device)
        for weight in self.value_head.parameters():
            nn.init.zeros_(weight)
        return self.value_head

    @property
    def placeholder(self) -> int | None:
        return placeholder_token(self.tokenizer)

    def token_ids(self, text: str) -> list[int]:
        """The completion that writes `text`, end token included. Control tokens in it stay plain text."""
        placeholder, ids = self.placeholder, []
        for index, stretch in enumerate([text] if placeholder is None else text.split(PLACEHOLDER)):
            if index and placeholder is not None:
                ids.append(placeholder)
            if stretch.strip():
                spaced = (" " if index else self.opening) + stretch.strip()
                ids += self.tokenizer.encode(spaced, add_special_tokens=False, split_special_tokens=True)
        return [*ids, self.end_token]

    def completions_of(self, texts: Sequence[str]) -> Completions:
        """Known transcripts, as groups of one."""
        rows = [torch.tensor(self.token_ids(text), device=self.device) for text in texts]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)[:, None]
        return Completions(tokens.clamp(min=0), tokens >= 0)

    @abstractmethod
    def can_sample(self, tokens: list[int]) -> bool: ...

    def with_first_texts(self, completions: Completions, texts: Sequence[str | None]) -> Completions:
        """Each group with that text for its first sample, unless it is None or cannot be sampled."""
        rows = {clip: self.token_ids(text) for clip, text in enumerate(texts) if text is not None}
        rows = {clip: ids for clip, ids in rows.items() if self.can_sample(ids)}
        more = max([0, *(len(ids) - completions.tokens.shape[-1] for ids in rows.values())])
        assert completions.log_probs is not None
        tokens, mask, log_probs = (
            nn.functional.pad(each, (0, more))
            for each in (completions.tokens, completions.mask, completions.log_probs)
        )
        for clip, ids in rows.items():
            tokens[clip, 0, : len(ids)] = torch.tensor(ids)
            mask[clip, 0] = torch.arange(mask.shape[-1]) < len(ids)
            log_probs[clip, 0] = torch.where(mask[clip, 0], torch.nan, 0)
        return Completions(tokens, mask, completions.temperature, log_probs)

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

    def words(self, completions: Completions) -> list[list[Word]]:
        """Each completion's text as words, with the mean probability of a word's tokens."""
        assert completions.log_probs is not None
        parts = (
            each.flatten(0, 1).cpu() for each in (completions.tokens, completions.mask, completions.log_probs)
        )
        return [
            self._words(tokens[mask].tolist(), log_probs[mask].exp().tolist())
            for tokens, mask, log_probs in zip(*parts, strict=True)
        ]

    def _words(self, tokens: list[int], probabilities: list[float]) -> list[Word]:
        pieces = [self._decode([token]) for token in tokens]
        starts = [0]
        for index, piece in enumerate(pieces[1:], start=1):
            # Chinese has no spaces, so there a word ends with any token that completes a character.
            if piece[:1].isspace() or _HAN.match(self._decode(tokens[starts[-1] : index])[-1:]):
                starts.append(index)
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
