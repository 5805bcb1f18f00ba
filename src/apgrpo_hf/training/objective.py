"""GRPO's advantages and loss."""

import numpy as np
import torch
from torch import Tensor

# Rewards are sums of float32 terms, so a spread this small is rounding, and must not be scaled up to 1.
_FLAT = 1e-6
# One looping sample must not decide a whole step.
_LARGEST_UNSCALED = 3.0


def is_flat(values: np.ndarray) -> np.ndarray:
    """For clips-by-group `values`, the groups with nothing to choose between."""
    return ~(values.std(axis=1) > _FLAT)


def standardise(values: np.ndarray) -> np.ndarray:
    """z within each group; 0 for a group that is flat or holds a NaN."""
    spread = np.maximum(values.std(axis=1, ddof=1, keepdims=True), _FLAT)
    return np.where(is_flat(values)[:, None], 0.0, (values - values.mean(axis=1, keepdims=True)) / spread)


def centre(values: np.ndarray) -> np.ndarray:
    """Unlike z, this leaves a group whose texts hardly differ with little to teach."""
    centred = np.clip(values - values.mean(axis=1, keepdims=True), -_LARGEST_UNSCALED, _LARGEST_UNSCALED)
    return np.where(is_flat(values)[:, None], 0.0, centred)


def advantages(rewards: np.ndarray, coverage: np.ndarray, mu: float, *, scaled: bool = True) -> np.ndarray:
    relative = standardise if scaled else centre
    return relative(rewards) + mu * relative(coverage)


def clipped_loss(log_probs: Tensor, sampler_log_probs: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """For each token, minus PPO's clipped objective."""
    ratio = (log_probs - sampler_log_probs).exp()
    advantage = advantage[..., None]
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def kl_estimate(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """For each sampled token, an unbiased estimate of KL(policy ‖ reference) that is never negative."""
    gap = reference_log_probs - log_probs
    return gap.exp() - gap - 1
