"""Advantages and losses, of GRPO and of PPO."""

import numpy as np
import torch
from torch import Tensor

# Rewards are sums of float32 terms, so a spread this small is rounding, and must not be scaled up to 1.
_FLAT = 1e-6
# One looping sample must not decide a whole step.
_AS_IT_IS, _LARGEST_UNSCALED = 2.0, 3.0


def is_flat(values: np.ndarray) -> np.ndarray:
    """For clips-by-group `values`, the groups with nothing to choose between."""
    return ~(values.std(axis=1) > _FLAT)


def standardise(values: np.ndarray) -> np.ndarray:
    """z within each group; 0 for a group that is flat or holds a NaN."""
    spread = np.maximum(values.std(axis=1, ddof=1, keepdims=True), _FLAT)
    return np.where(is_flat(values)[:, None], 0.0, (values - values.mean(axis=1, keepdims=True)) / spread)


def soften(differences: np.ndarray) -> np.ndarray:
    """Small ones as they are, and larger ones in their order but within a bound."""
    excess, room = np.maximum(np.abs(differences) - _AS_IT_IS, 0), _LARGEST_UNSCALED - _AS_IT_IS
    return np.clip(differences, -_AS_IT_IS, _AS_IT_IS) + np.sign(differences) * room * excess / (
        room + excess
    )


def centre(values: np.ndarray) -> np.ndarray:
    """Unlike z, this leaves a group whose texts hardly differ with little to teach.

    Distances are taken from the median, which one loop cannot drag away from the other samples.
    """
    softened = soften(values - np.median(values, axis=1, keepdims=True))
    return np.where(is_flat(values)[:, None], 0.0, softened - softened.mean(axis=1, keepdims=True))


def advantages(rewards: np.ndarray, coverage: np.ndarray, mu: float, *, scaled: bool = True) -> np.ndarray:
    relative = standardise if scaled else centre
    return relative(rewards) + mu * relative(coverage)


def clipped_loss(
    log_probs: Tensor, sampler_log_probs: Tensor, advantage: Tensor, bounds: tuple[float, float]
) -> Tensor:
    """For each token, minus PPO's clipped objective."""
    ratio = (log_probs - sampler_log_probs).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(*bounds) * advantage)


def kl_estimate(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """For each sampled token, an unbiased estimate of KL(policy ‖ reference) that is never negative."""
    gap = reference_log_probs - log_probs
    return gap.exp() - gap - 1


def token_rewards(scores: Tensor, penalties: Tensor, mask: Tensor) -> Tensor:
    """Each token pays its penalty, and the last also gets its sequence's score."""
    is_last = mask & (mask.cumsum(dim=-1) == mask.sum(dim=-1, keepdim=True))
    return is_last * scores[..., None] - mask * penalties


def generalised_advantages(rewards: Tensor, values: Tensor, discount: float, lam: float) -> Tensor:
    """GAE (Schulman et al., 2016) along the last axis. Past a sequence's end, both inputs must be zero."""
    found = rewards + discount * torch.nn.functional.pad(values[..., 1:], (0, 1)) - values
    for step in reversed(range(found.shape[-1] - 1)):
        found[..., step] += discount * lam * found[..., step + 1]
    return found


def value_loss(values: Tensor, sampler_values: Tensor, returns: Tensor, clip_range: float) -> Tensor:
    """For each token. Moving further than `clip_range` from the sampler's value gains nothing."""
    clipped = values.clamp(sampler_values - clip_range, sampler_values + clip_range)
    return torch.maximum((values - returns) ** 2, (clipped - returns) ** 2) / 2
