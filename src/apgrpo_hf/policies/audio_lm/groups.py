"""Runs a language model's own forward pass and cache on a group of texts after each clip's prompt.

A clip is one row, in which the texts follow the prompt. The attention mask lets each see only the prompt and
itself, and positions start again for each. So the prompt is computed, and kept, once for the whole group.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# In place of a text's number, as the owner of a place in a row.
_PROMPT, _PADDING = -1, -2


def score_groups(decoder: Any, prompts: Sequence[Tensor], tokens: Tensor, mask: Tensor) -> Tensor:
    """Clips by group by tokens: the state that predicts each token. `prompts` are embedded."""
    embedded, lengths, owners, positions = _padded(prompts)
    clips, group, length = tokens.shape
    texts, steps = (torch.arange(size, device=tokens.device) for size in (group, length - 1))
    embedded = torch.cat([embedded, decoder.get_input_embeddings()(tokens[..., :-1].flatten(1))], dim=1)
    owners = torch.cat([owners, torch.where(mask[..., 1:], texts[:, None], _PADDING).flatten(1)], dim=1)
    positions = torch.cat([positions, (lengths[:, None] + steps).repeat(1, group)], dim=1)

    # One text that runs on must not make the others as costly, so padding moves to the end, and is cut off.
    is_padding = owners == _PADDING
    order = is_padding.to(torch.uint8).argsort(dim=1, stable=True)
    kept = order[:, : int((~is_padding).sum(dim=1).max())]
    owners, wide = owners.gather(1, kept), kept[..., None].expand(-1, -1, embedded.shape[-1])
    packed = decoder(
        inputs_embeds=embedded.gather(1, wide),
        attention_mask=_may_see(owners, owners).tril(),
        position_ids=positions.gather(1, kept),
        use_cache=False,
    ).last_hidden_state
    hidden = packed.new_zeros(embedded.shape).scatter(1, wide, packed)
    later = hidden[:, embedded.shape[1] - group * (length - 1) :].unflatten(1, (group, length - 1))
    return torch.cat([_last(hidden, lengths)[:, None, None].expand(clips, group, 1, -1), later], dim=2)


class Sampling:
    """Each step adds one token of every text to its clip's row."""

    def __init__(self, decoder: Any) -> None:
        self._decoder, self._cache = decoder, None

    def prefill(self, prompts: Sequence[Tensor]) -> Tensor:
        embedded, self._positions, self._owners, positions = _padded(prompts)
        hidden = self._run(embedded, _may_see(self._owners, self._owners).tril(), positions)
        return _last(hidden, self._positions)

    def advance(self, kept: Tensor | None, tokens: Tensor, writing: Tensor) -> Tensor:
        assert self._cache is not None
        if kept is not None:
            rows = kept.nonzero()[:, 0]
            self._cache.batch_select_indices(rows)
            self._positions, self._owners = self._positions[rows], self._owners[rows]
        # As many places as the clip with the most unfinished texts needs.
        texts = (~writing).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(writing.sum(dim=1).max())]
        self._owners = torch.cat([self._owners, texts], dim=1)
        embedded = self._decoder.get_input_embeddings()(tokens.gather(1, texts))
        hidden = self._run(embedded, _may_see(texts, self._owners), self._positions[:, None].expand_as(texts))
        self._positions = self._positions + 1
        return hidden.new_zeros(*tokens.shape, hidden.shape[-1]).scatter(
            1, texts[..., None].expand_as(hidden), hidden
        )

    def _run(self, embedded: Tensor, may_see: Tensor, positions: Tensor) -> Tensor:
        output = self._decoder(
            inputs_embeds=embedded,
            attention_mask=may_see,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
        )
        self._cache = output.cache
        return output.last_hidden_state


def _padded(prompts: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The prompts as rows, their lengths, and each place's owner and position."""
    embedded = pad_sequence(list(prompts), batch_first=True)
    lengths = torch.tensor(list(map(len, prompts)), device=embedded.device)
    positions = torch.arange(embedded.shape[1], device=embedded.device).expand(len(prompts), -1)
    return embedded, lengths, torch.where(positions < lengths[:, None], _PROMPT, _PADDING), positions


def _may_see(askers: Tensor, owners: Tensor) -> Tensor:
    """Clips by 1 by queries by keys. transformers passes a mask of four axes on as it is."""
    keys = owners[:, None, None]
    return (keys == _PROMPT) | (keys == askers[:, None, :, None])


def _last(hidden: Tensor, lengths: Tensor) -> Tensor:
    return hidden[torch.arange(len(hidden), device=hidden.device), lengths - 1]
