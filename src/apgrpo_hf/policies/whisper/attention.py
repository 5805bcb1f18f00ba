"""Attention that is quick on a CPU in bfloat16, where torch's fused kernel takes twice as long as this."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# About what a core's cache holds.
_SCORES_AT_ONCE = 2**21


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Clips by heads by places by features. `bias` is added to the scores, and is alike for all heads."""
    heads = queries.shape[1]
    pieces = -(-queries.shape[:3].numel() * keys.shape[2] // _SCORES_AT_ONCE)
    # The fused kernel keeps no scores for the backward pass, and that matters where they are many.
    is_large = queries.requires_grad and pieces > 2
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16 or is_large:
        return scaled_dot_product_attention(queries, keys, values, bias)
    mixed = []
    parts = (each.chunk(min(pieces, heads), dim=1) for each in (queries, keys, values))
    for query, key, value in zip(*parts, strict=True):
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        mixed.append((scores if bias is None else scores.add_(bias)).softmax(dim=-1) @ value)
    return torch.cat(mixed, dim=1)
