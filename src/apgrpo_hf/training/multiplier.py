"""The adaptive weight μ on anchor coverage."""

from dataclasses import dataclass


@dataclass
class CoverageMultiplier:
    """A Lagrange multiplier for E[g] ≥ target, moved by projected subgradient steps with momentum."""

    value: float
    target: float
    learning_rate: float
    momentum: float
    maximum: float
    velocity: float = 0.0

    def update(self, mean_coverage: float) -> None:
        self.velocity = self.momentum * self.velocity + (1 - self.momentum) * (self.target - mean_coverage)
        self.value = min(max(self.value + self.learning_rate * self.velocity, 0.0), self.maximum)
