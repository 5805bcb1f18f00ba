"""Runs Whisper's own decoder modules with a group of texts for each clip.

transformers wants a copy of the audio's keys and values for every text. Here a clip's whole group is
one long row of queries against the single copy, which is the same sum since queries never meet.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from apgrpo_hf.policies.recompute import run_layer
from apgrpo_hf.policies.sampling import distinct_histories
from apgrpo_hf.policies.whisper.attention import attend

KeysValues = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class AudioLayout:
    """Where each clip's frames lie in one flat row."""

    is_frame: Tensor
    """Clips by frames."""
    log_counts: Tensor | None
    """For each flat frame, the log of the number that it stands for. None if no padding is pooled."""

    def by_clip(self, flat: Tensor) -> Tensor:
        if self.log_counts is None:
            return flat.unflatten(0, self.is_frame.shape)
        return flat.new_zeros(*self.is_frame.shape, flat.shape[-1]).index_put((self.is_frame,), flat)

    def attention_bias(self) -> Tensor | None:
        if self.log_counts is None:
            return None
        nothing = self.log_counts.new_full(self.is_frame.shape, -torch.inf)
        return nothing.masked_scatter(self.is_frame, self.log_counts)[:, None, None]


@dataclass
class _LayerMemory:
    """What a layer keeps between sampling steps. The first axis of every tensor is the clip."""

    audio: KeysValues | None = None
    bias: Tensor | None = None
    text: KeysValues | None = None

    def keep(self, clips: Tensor) -> None:
        assert self.audio is not None and self.text is not None
        self.audio = (self.audio[0][clips], self.audio[1][clips])
        self.bias = None if self.bias is None else self.bias[clips]
        self.text = (self.text[0][clips], self.text[1][clips])


def score_groups(
    decoder: Any, encoded: Tensor, audio: AudioLayout, prefix: list[int], tokens: Tensor, mask: Tensor
) -> Tensor:
    """Clips by group by tokens: the state that predicts each token."""
    inputs = torch.cat([tokens.new_tensor(prefix).expand(*tokens.shape[:2], -1), tokens[..., :-1]], dim=-1)
    fed = torch.cat([mask.new_ones(*mask.shape[:2], len(prefix)), mask[..., 1:]], dim=-1)
    # The state at a place depends on the tokens up to it, which is the history of the place after it.
    is_distinct, twins = distinct_histories(pad(inputs, (0, 1)), pad(fed, (1, 0), value=True), first_step=1)
    layout = _Layout(fed, is_distinct, twins)
    hidden = _embed(decoder, inputs[is_distinct], is_distinct.nonzero()[:, -1])
    for layer in decoder.layers:
        hidden = run_layer(layer, partial(_run_layer, layer, layout, audio, None), hidden, encoded)
    return layout.by_text(decoder.layer_norm(hidden))[:, :, len(prefix) - 1 :]


class Sampling:
    def __init__(self, decoder: Any, encoded: Tensor, audio: AudioLayout) -> None:
        self._decoder, self._encoded, self._audio = decoder, encoded, audio
        self._memories = [_LayerMemory() for _ in decoder.layers]
        self._written = 0

    def prefill(self, prefix: list[int]) -> Tensor:
        tokens = torch.tensor(prefix, device=self._encoded.device).expand(len(self._audio.is_frame), 1, -1)
        return self._run(tokens, torch.ones_like(tokens, dtype=torch.bool))[:, 0, -1]

    def advance(self, kept: Tensor | None, tokens: Tensor, writing: Tensor) -> Tensor:
        if kept is not None:
            for memory in self._memories:
                memory.keep(kept)
        return self._run(tokens[..., None], writing[..., None])[:, :, 0]

    def _run(self, tokens: Tensor, fed: Tensor) -> Tensor:
        layout = _Layout(fed, fed, torch.arange(int(fed.sum()), device=fed.device))
        hidden = _embed(self._decoder, tokens[fed], self._written + fed.nonzero()[:, -1])
        self._written += tokens.shape[-1]
        for layer, memory in zip(self._decoder.layers, self._memories, strict=True):
            hidden = _run_layer(layer, layout, self._audio, memory, hidden, self._encoded)
        return layout.by_text(self._decoder.layer_norm(hidden))


class _Layout:
    """Hidden states lie in one flat row, without padding, and once for all the texts that agree so far."""

    def __init__(self, fed: Tensor, is_distinct: Tensor, twins: Tensor) -> None:
        self.is_distinct = is_distinct
        self._rows = twins.new_zeros(fed.shape).masked_scatter(fed, twins)
        counts = is_distinct.sum(dim=(1, 2))
        self.of_clip = torch.arange(int(counts.max()), device=fed.device) < counts[:, None]

    def by_text(self, flat: Tensor) -> Tensor:
        """Clips by group by tokens. Places past a text's end hold some other state, which nothing reads."""
        return flat.index_select(0, self._rows.flatten()).unflatten(0, self._rows.shape)

    def by_clip(self, flat: Tensor) -> Tensor:
        return flat.new_zeros(*self.of_clip.shape, flat.shape[-1]).index_put((self.of_clip,), flat)


def _embed(decoder: Any, tokens: Tensor, positions: Tensor) -> Tensor:
    return decoder.embed_tokens(tokens) + decoder.embed_positions(tokens, position_ids=positions)


def _run_layer(
    layer: Any,
    layout: _Layout,
    audio: AudioLayout,
    memory: _LayerMemory | None,
    hidden: Tensor,
    encoded: Tensor,
) -> Tensor:
    memory = memory or _LayerMemory()
    hidden = hidden + _attend_to_text(layer.self_attn, layer.self_attn_layer_norm(hidden), layout, memory)
    if memory.audio is None:
        _remember_audio(layer.encoder_attn, encoded, audio, memory)
    hidden = hidden + _attend_to_audio(
        layer.encoder_attn, layer.encoder_attn_layer_norm(hidden), layout, memory
    )
    return hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(-2, -3)


def _attend_to_text(attention: Any, hidden: Tensor, layout: _Layout, memory: _LayerMemory) -> Tensor:
    queries, keys, values = (
        _heads(attention, layout.by_text(project(hidden)))
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    is_first_pass = memory.text is None
    if memory.text is not None:
        # The prefix was run once for the whole group.
        old_keys, old_values = (each.expand(-1, keys.shape[1], -1, -1, -1) for each in memory.text)
        keys, values = torch.cat([old_keys, keys], dim=-2), torch.cat([old_values, values], dim=-2)
    memory.text = (keys, values)
    mixed = scaled_dot_product_attention(
        queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), is_causal=is_first_pass
    )
    return attention.out_proj(mixed.transpose(1, 2)[layout.is_distinct.flatten(0, 1)].flatten(1))


def _remember_audio(attention: Any, encoded: Tensor, audio: AudioLayout, memory: _LayerMemory) -> None:
    keys, values = (
        _heads(attention, audio.by_clip(project(encoded))).contiguous()
        for project in (attention.k_proj, attention.v_proj)
    )
    bias = audio.attention_bias()
    memory.audio, memory.bias = (keys, values), None if bias is None else bias.to(keys.dtype)


def _attend_to_audio(attention: Any, hidden: Tensor, layout: _Layout, memory: _LayerMemory) -> Tensor:
    assert memory.audio is not None
    queries = _heads(attention, layout.by_clip(attention.q_proj(hidden)))
    mixed = attend(queries, *memory.audio, memory.bias)
    return attention.out_proj(mixed.transpose(1, 2)[layout.of_clip].flatten(1))
