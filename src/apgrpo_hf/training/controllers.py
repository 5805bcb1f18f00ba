"""The weights that adapt during training: μ on anchor coverage, and β on the KL."""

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


@dataclass
class KLWeight:
    """Every `interval` steps, moves toward the weight that keeps a sequence's mean KL at `target`."""

    value: float
    target: float | None
    rate: float
    interval: int
    steps: int = 0
    total: float = 0.0

    def update(self, kl_a_sequence: float) -> None:
        if self.target is None:
            return
        self.steps, self.total = self.steps + 1, self.total + kl_a_sequence
        if self.steps == self.interval:
            self.value *= 1 + self.rate * min(max(self.total / self.steps / self.target - 1, -1), 1)
            self.steps, self.total = 0, 0.0
