"""What a policy writes, and what it says of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from apgrpo_hf.metrics.loops import is_looping

_HAN = regex.compile(r"\p{Han}")


@dataclass
class Completions:
    """A group of token sequences for each clip. Tensors are (clips, group, length) unless stated."""

    tokens: Tensor
    mask: Tensor
    """True for real tokens, the end token included."""
    finished: Tensor
    """(clips, group): False where a length limit, not the model, ended the text."""
    temperature: float | None = None
    """Set if sampled. `forward` then scores under the sampler's distribution, banned tokens and all."""
    log_probs: Tensor | None = None
    """What the sampler gave each token; NaN for a text that it did not write."""
    values: Tensor | None = None
    """What a value head expected before each token was drawn."""
    timings: Tensor | None = None
    """(clips, group, length, 3): each token's start and end in seconds, and its probability there."""

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[int]], group_size: int, device: torch.device) -> Completions:
        """Whole sequences, clip after clip."""
        padded = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1)
        tokens = padded.to(device).unflatten(0, (-1, group_size))
        return cls(tokens.clamp(min=0), tokens >= 0, tokens[..., 0] >= 0)

    def as_one_group(self) -> Completions:
        """Known transcripts, as rival texts for one clip."""
        return Completions(self.tokens.transpose(0, 1), self.mask.transpose(0, 1), self.finished.T)

    def rows(self, values: Tensor) -> list[list]:
        """`values`, one for each token, as a list for each completion."""
        pairs = zip(values.flatten(0, 1).cpu(), self.mask.flatten(0, 1).cpu(), strict=True)
        return [row[mask].tolist() for row, mask in pairs]

    def stuck(self, texts: Sequence[str]) -> list[bool]:
        """For each completion's text, whether it ran on or loops. Tokens with timings were each heard."""
        pairs = zip(texts, self.finished.flatten().tolist(), strict=True)
        return [not has_ended or (self.timings is None and is_looping(text)) for text, has_ended in pairs]

    def with_first(self, clips: list[int], known: Completions) -> Completions:
        """With the first sample of each of these clips replaced by one of `known`'s groups of one."""
        assert self.log_probs is not None
        length = max(self.tokens.shape[-1], known.tokens.shape[-1])

        def replaced(own: Tensor, new: Tensor) -> Tensor:
            own, new = (pad(each, (0, length - each.shape[-1])) for each in (own, new))
            own[clips, 0] = new[:, 0]
            return own

        finished = self.finished.clone()
        finished[clips, 0] = True
        return Completions(
            replaced(self.tokens, known.tokens),
            replaced(self.mask, known.mask),
            finished,
            self.temperature,
            replaced(self.log_probs, torch.where(known.mask, torch.nan, 0.0)),
        )


class Scores(NamedTuple):
    log_probs: Tensor
    """(clips, group, length), and zero outside the mask. A row sums to its text's log-probability."""
    values: Tensor | None = None
    """Likewise, from a policy with a value head."""


class Word(NamedTuple):
    text: str
    probability: float
    start: float | None = None
    """In seconds, from a model that knows when it heard the word."""
    end: float | None = None


def split_into_words(
    tokens: list[int], pieces: Sequence[str], decode: Callable[[list[int]], str]
) -> list[tuple[str, list[int]]]:
    """Each word with the places of its voiced tokens. `pieces` are the tokens' texts, with their spaces."""
    if not tokens:
        return []
    starts = [0]
    for index, piece in enumerate(pieces[1:], start=1):
        # Chinese has no spaces, so there a word ends with any token that completes a character.
        if piece[:1].isspace() or _HAN.match(decode(tokens[starts[-1] : index])[-1:]):
            starts.append(index)
    words = []
    for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True):
        # Doubt about a comma is not doubt about the word before it.
        voiced = [i for i in range(start, end) if any(c.isalnum() or c == "\ufffd" for c in pieces[i])]
        if text := decode(tokens[start:end]).strip():
            words.append((text, voiced or [start]))
    return words
