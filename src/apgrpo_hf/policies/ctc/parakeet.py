"""Runs Parakeet's own modules on clips that lie end to end, so that no time goes into padding.

transformers also projects the same relative positions once for every clip. Here that is done once a batch.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, glu, scaled_dot_product_attention

from apgrpo_hf.policies.recompute import run_layer


def packed_logits(model: Any, features: Sequence[Tensor]) -> Sequence[Tensor]:
    """From each clip's (frames, bins), its (frames, units)."""
    encoder = model.encoder
    clips = [encoder.subsampling(each[None])[0] for each in features]
    hidden, lengths = torch.cat(clips) * encoder.input_scale, [len(clip) for clip in clips]
    positions = encoder.encode_positions(hidden.new_empty(1, max(lengths) + 1, 0))[0]
    # A gap of zeros after each clip keeps the convolution from reaching into the next.
    gaps = torch.arange(len(clips)).repeat_interleave(torch.tensor(lengths)) * encoder.layers[0].conv.padding
    places = (torch.arange(len(hidden)) + gaps).to(hidden.device)
    for layer in encoder.layers:
        hidden = run_layer(layer, partial(_run_layer, layer, lengths, places, positions), hidden)
    return model.ctc_head(hidden[None])[0].split(lengths)


def _run_layer(layer: Any, lengths: list[int], places: Tensor, positions: Tensor, hidden: Tensor) -> Tensor:
    hidden = hidden.add(layer.feed_forward1(layer.norm_feed_forward1(hidden)), alpha=0.5)
    hidden = hidden + _attend(layer.self_attn, layer.norm_self_att(hidden), lengths, positions)
    hidden = hidden + _convolve(layer.conv, layer.norm_conv(hidden), places)
    return layer.norm_out(hidden.add(layer.feed_forward2(layer.norm_feed_forward2(hidden)), alpha=0.5))


def _attend(attention: Any, hidden: Tensor, lengths: list[int], positions: Tensor) -> Tensor:
    def heads(states: Tensor) -> Tensor:
        return states.unflatten(1, (-1, attention.head_dim)).transpose(0, 1)

    queries, keys, values = (
        heads(project(hidden)) for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    by_content = queries + attention.bias_u[:, None].to(queries.dtype)
    by_distance = (queries + attention.bias_v[:, None].to(queries.dtype)) * attention.scaling
    distances, middle = heads(attention.relative_k_proj(positions)), len(positions) // 2
    mixed = []
    for query, near, key, value in zip(
        *(each.split(lengths, 1) for each in (by_content, by_distance, keys, values)), strict=True
    ):
        size = query.shape[1]
        scores = (near @ distances[:, middle - size + 1 : middle + size + 1].mT).flatten(1)
        # Read back in rows that are one shorter, each row starts at its own distance from the first frame.
        bias = scores[:, size - 1 : -1].unflatten(1, (size, -1))[..., :size]
        heard = scaled_dot_product_attention(query[None], key[None], value[None], bias[None], enable_gqa=True)
        mixed.append(heard[0].transpose(0, 1))
    return attention.o_proj(torch.cat(mixed).flatten(1))


def _convolve(module: Any, hidden: Tensor, places: Tensor) -> Tensor:
    gated = glu(_across_frames(module.pointwise_conv1, hidden))
    spaced = gated.new_zeros(int(places[-1]) + 1, gated.shape[1]).index_copy(0, places, gated)
    mixed = _across_frames(module.depthwise_conv, spaced).index_select(0, places)
    return _across_frames(module.pointwise_conv2, module.activation(module.norm(mixed)))


def _across_frames(convolution: Any, hidden: Tensor) -> Tensor:
    if type(convolution) is not nn.Conv1d:
        return convolution(hidden.T[None])[0].T  # It has an adapter.
    # As a picture with its channels last, which is how the frames lie already.
    picture, weight = hidden[None, None].permute(0, 3, 1, 2), convolution.weight[:, :, None]
    padding = (0, int(convolution.padding[0]))
    return conv2d(
        picture.to(weight.dtype), weight, convolution.bias, padding=padding, groups=convolution.groups
    )[0, :, 0].T
