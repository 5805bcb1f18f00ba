"""Runs Whisper's own decoder modules with a group of texts for each clip.

transformers wants a copy of the audio's keys and values for every text. Here a clip's whole group is
one long row of queries against the single copy, which is the same sum since queries never meet.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

KeysValues = tuple[Tensor, Tensor]


@dataclass
class LayerMemory:
    """What a layer keeps between sampling steps. The first axis of every tensor is the clip."""

    audio: KeysValues | None = None
    text: KeysValues | None = None

    def keep(self, clips: Tensor) -> None:
        assert self.audio is not None and self.text is not None
        self.audio = (self.audio[0][clips], self.audio[1][clips])
        self.text = (self.text[0][clips], self.text[1][clips])


def decode_groups(
    decoder: Any, tokens: Tensor, encoded: Tensor, memories: list[LayerMemory] | None = None, start: int = 0
) -> Tensor:
    """Hidden states for clips-by-group-by-length `tokens`. After `start` 0, tokens come one at a time."""
    positions = torch.arange(start, start + tokens.shape[-1], device=tokens.device)
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens, position_ids=positions)
    for index, layer in enumerate(decoder.layers):
        if layer.gradient_checkpointing and torch.is_grad_enabled():
            hidden = checkpoint(_run_layer, layer, hidden, encoded, None, use_reentrant=False)
        else:
            hidden = _run_layer(layer, hidden, encoded, memories[index] if memories else None)
    return decoder.layer_norm(hidden)


def _run_layer(layer: Any, hidden: Tensor, encoded: Tensor, memory: LayerMemory | None) -> Tensor:
    memory = memory or LayerMemory()
    hidden = hidden + _attend_to_text(layer.self_attn, layer.self_attn_layer_norm(hidden), memory)
    hidden = hidden + _attend_to_audio(
        layer.encoder_attn, layer.encoder_attn_layer_norm(hidden), encoded, memory
    )
    return hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(-2, -3)


def _attend_to_text(attention: Any, hidden: Tensor, memory: LayerMemory) -> Tensor:
    queries, keys, values = (
        _heads(attention, project(hidden))
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    is_first_pass = memory.text is None
    if memory.text is not None:
        keys, values = torch.cat([memory.text[0], keys], dim=-2), torch.cat([memory.text[1], values], dim=-2)
    memory.text = (keys, values)
    mixed = scaled_dot_product_attention(
        queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), is_causal=is_first_pass
    )
    return attention.out_proj(mixed.transpose(1, 2).reshape(hidden.shape))


def _attend_to_audio(attention: Any, hidden: Tensor, encoded: Tensor, memory: LayerMemory) -> Tensor:
    if memory.audio is None:
        memory.audio = (
            _heads(attention, attention.k_proj(encoded)).contiguous(),
            _heads(attention, attention.v_proj(encoded)).contiguous(),
        )
    queries = _heads(attention, attention.q_proj(hidden.flatten(1, 2)))
    mixed = scaled_dot_product_attention(queries, *memory.audio)
    return attention.out_proj(mixed.transpose(1, 2).reshape(hidden.shape))
