"""Draws tokens, for any model family."""

from collections.abc import Sequence

import torch
from torch import Tensor


def uniform_draws(seeds: Sequence[int], group_size: int, steps: int) -> Tensor:
    """Clips by group by steps. A clip's draws depend on its seed, not on its batch or its process."""
    return torch.stack(
        [torch.rand(steps, group_size, generator=torch.Generator().manual_seed(seed)).T for seed in seeds]
    )


def draw_tokens(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """One token a row, by inverting the cumulative distribution: far cheaper than `multinomial`."""
    cumulative = log_probs.exp().cumsum(dim=-1)
    # 1 - u lies in (0, 1], so the search never lands on a token of probability zero.
    tokens = torch.searchsorted(cumulative, ((1 - uniform) * cumulative[:, -1])[:, None])
    # A GPU's parallel sum can round a flat stretch into a step, and land there all the same.
    banned = log_probs.gather(1, tokens).isinf()
    return torch.where(banned, log_probs.argmax(dim=-1, keepdim=True), tokens)[:, 0]
