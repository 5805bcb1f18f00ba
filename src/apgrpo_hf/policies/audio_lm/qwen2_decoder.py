"""Runs a Qwen2 language model's own modules with a group of texts after each clip's prompt.

The prompt's keys and values exist once a clip, and the whole group attends to that one copy. Outside
attention the tokens lie in one flat row, with no padding and no finished text.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from apgrpo_hf.policies.autoregressive.recompute import run_layer

KeysValues = tuple[Tensor, Tensor]
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From flat queries, keys and values (tokens by heads by features) to flat outputs."""


def score_groups(decoder: Any, prompts: Tensor, prompt_mask: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
    """Clips by group by tokens: the state that predicts each token. `prompts` is flat and embedded."""
    lengths, fed = prompt_mask.sum(dim=1), mask[..., 1:]
    clip, _, step = fed.nonzero(as_tuple=True)
    positions = torch.cat([prompt_mask.nonzero()[:, 1], lengths[clip] + step])
    size = len(prompts)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        mixed, prompt = _attend_within_prompts(queries[:size], keys[:size], values[:size], prompt_mask)
        own = (_unpacked(keys[size:], fed), _unpacked(values[size:], fed))
        return torch.cat(
            [mixed, _attend_after_prompts(_unpacked(queries[size:], fed), prompt, prompt_mask, own)[fed]]
        )

    hidden = torch.cat([prompts, decoder.embed_tokens(tokens[..., :-1][fed])])
    hidden = _run(decoder, hidden, positions, [attend] * len(decoder.layers))
    first = hidden[lengths.cumsum(dim=0) - 1][:, None, None].expand(-1, tokens.shape[1], -1, -1)
    return torch.cat([first, _unpacked(hidden[size:], fed)], dim=2)


@dataclass
class Sampling:
    decoder: Any
    prompt_mask: Tensor
    _prompts: dict[int, KeysValues] = field(default_factory=dict)
    _texts: dict[int, KeysValues] = field(default_factory=dict)
    _step: int = 0

    def prefill(self, prompts: Tensor) -> Tensor:
        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            mixed, self._prompts[layer] = _attend_within_prompts(queries, keys, values, self.prompt_mask)
            return mixed

        hidden = self._run(prompts, self.prompt_mask.nonzero()[:, 1], attend)
        return hidden[self.prompt_mask.sum(dim=1).cumsum(dim=0) - 1]

    def advance(self, kept: Tensor | None, tokens: Tensor, writing: Tensor) -> Tensor:
        if kept is not None:
            self.prompt_mask = self.prompt_mask[kept]
            for memory in (self._prompts, self._texts):
                memory.update({layer: (keys[kept], values[kept]) for layer, (keys, values) in memory.items()})
        fed = writing[..., None]

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            keys, values = _unpacked(keys, fed), _unpacked(values, fed)
            if earlier := self._texts.get(layer):
                keys, values = torch.cat([earlier[0], keys], dim=2), torch.cat([earlier[1], values], dim=2)
            self._texts[layer] = (keys, values)
            return _attend_after_prompts(
                _unpacked(queries, fed), self._prompts[layer], self.prompt_mask, (keys, values)
            )[fed]

        positions = self.prompt_mask.sum(dim=1)[writing.nonzero()[:, 0]] + self._step
        self._step += 1
        return _unpacked(self._run(self.decoder.embed_tokens(tokens[writing]), positions, attend), writing)

    def _run(self, hidden: Tensor, positions: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        return _run(
            self.decoder, hidden, positions, [partial(attend, i) for i in range(len(self.decoder.layers))]
        )


def _run(decoder: Any, hidden: Tensor, positions: Tensor, attends: list[Attend]) -> Tensor:
    # Qwen2.5-Omni has three axes of position for video. For sound and text they are equal.
    axes = (3, 1, -1) if "mrope_section" in decoder.config.rope_parameters else (1, -1)
    cos, sin = (part[0, :, None] for part in decoder.rotary_emb(hidden, positions.expand(axes)))
    for layer, attend in zip(decoder.layers, attends, strict=True):
        hidden = run_layer(layer, partial(_layer, layer, cos, sin, attend), hidden)
    return decoder.norm(hidden)


def _layer(layer: Any, cos: Tensor, sin: Tensor, attend: Attend, hidden: Tensor) -> Tensor:
    attention, normed = layer.self_attn, layer.input_layernorm(hidden)
    queries, keys, values = (
        project(normed).unflatten(-1, (-1, attention.head_dim))
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    mixed = attend(_rotated(queries, cos, sin), _rotated(keys, cos, sin), values)
    hidden = hidden + attention.o_proj(mixed.flatten(1))
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


def _rotated(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = states.chunk(2, dim=-1)
    return (states * cos + torch.cat([-second, first], dim=-1) * sin).to(states.dtype)


def _unpacked(flat: Tensor, mask: Tensor) -> Tensor:
    return flat.new_zeros(*mask.shape, *flat.shape[1:]).index_put((mask,), flat)


def _attend_within_prompts(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor
) -> tuple[Tensor, KeysValues]:
    """Padding lies at the end, where the causal mask hides it."""
    queries, keys, values = (_unpacked(each, mask).transpose(1, 2) for each in (queries, keys, values))
    mixed = scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
    return mixed.transpose(1, 2)[mask], (keys.contiguous(), values.contiguous())


def _attend_after_prompts(
    queries: Tensor, prompt: KeysValues, prompt_mask: Tensor, own: KeysValues
) -> Tensor:
    """Axes: clip, group, query token, shared head, repeat of that head, feature, prompt token, own token."""
    queries = queries.unflatten(3, (prompt[0].shape[1], -1)) * queries.shape[-1] ** -0.5
    to_prompt = torch.einsum("cgqhrf,chpf->cgqhrp", queries, prompt[0])
    to_own = torch.einsum("cgqhrf,cgohf->cgqhro", queries, own[0])
    asked, known = queries.shape[2], own[0].shape[2]
    is_later = torch.ones(asked, known, dtype=torch.bool, device=queries.device).triu(known - asked + 1)
    scores = torch.cat(
        [
            to_prompt.masked_fill(~prompt_mask[:, None, None, None, None], -torch.inf),
            to_own.masked_fill(is_later[:, None, None], -torch.inf),
        ],
        dim=-1,
    )
    on_prompt, on_own = (
        scores.float().softmax(dim=-1).to(queries.dtype).split([prompt_mask.shape[1], known], -1)
    )
    mixed = torch.einsum("cgqhrp,chpf->cgqhrf", on_prompt, prompt[1])
    return (mixed + torch.einsum("cgqhro,cgohf->cgqhrf", on_own, own[1])).flatten(3, 4)
