"""Draws tokens, for any model family."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def uniform_draws(seeds: Sequence[int], group_size: int, steps: int) -> Tensor:
    """Clips by group by steps. A clip's draws depend on its seed, not on its batch or its process."""
    return torch.stack(
        [torch.rand(steps, group_size, generator=torch.Generator().manual_seed(seed)).T for seed in seeds]
    )


def distinct_histories(tokens: Tensor, mask: Tensor, first_step: int = 0) -> tuple[Tensor, Tensor]:
    """Samples of a clip mostly agree, and places with the same tokens before them share one distribution.

    For the steps from `first_step` on, gives a mask of one place for each distinct history, and for every
    place in `mask`, the index of its twin among those.
    """
    differences = (tokens[:, :, None] != tokens[:, None]).int()
    is_twin = (differences.cumsum(dim=-1) == differences) & mask[:, None]
    first_twin = is_twin[..., first_step:].int().argmax(dim=2)
    mask = mask[..., first_step:]
    is_distinct = mask & (first_twin == torch.arange(tokens.shape[1], device=tokens.device)[:, None])
    indices = is_distinct.flatten().cumsum(dim=0).view_as(mask) - 1
    return is_distinct, indices.gather(1, first_twin)[mask]


def nucleus(log_probs: Tensor, top_p: float) -> Tensor:
    """Each row with only its likeliest tokens, as few as hold `top_p` of its probability."""
    if top_p >= 1:
        return log_probs
    # All the tokens below this level together hold less than 1 - top_p, so they need no sorting.
    candidates = (log_probs >= math.log((1 - top_p) / log_probs.shape[-1])).sum(dim=-1).max()
    values, tokens = log_probs.topk(int(candidates))
    is_past = values.exp().cumsum(dim=-1) - values.exp() >= top_p
    return torch.full_like(log_probs, -torch.inf).scatter_(
        -1, tokens, values.masked_fill(is_past, -torch.inf)
    )


def draw_tokens(log_probs: Tensor, rows: Tensor, uniform: Tensor) -> Tensor:
    """A token from each of `rows`, by inverting its cumulative distribution: cheaper than `multinomial`."""
    cumulative = log_probs.exp().cumsum(dim=-1)[rows]
    # 1 - u lies in (0, 1], so the search never lands on a token of probability zero.
    tokens = torch.searchsorted(cumulative, ((1 - uniform) * cumulative[:, -1])[:, None])[:, 0]
    # A GPU's parallel sum can round a flat stretch into a step, and land there all the same.
    banned = log_probs[rows, tokens].isinf()
    tokens[banned] = log_probs[rows[banned]].argmax(dim=-1)
    return tokens
