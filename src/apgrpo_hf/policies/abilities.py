"""What only some families can do. A family that can inherits the class, so no weights are needed to tell."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from apgrpo_hf.models.checkpoint import Checkpoint
from apgrpo_hf.policies.completions import Completions


class Abstains(ABC):
    """It can learn to write the placeholder."""

    @classmethod
    @abstractmethod
    def placeholder_in(cls, processor: Any) -> int | None:
        """Its token, if the model has been given one."""

    @abstractmethod
    def add_placeholder(self) -> None:
        """Let the model write `<ph>`, as one token. It does nothing if the model can already."""

    @abstractmethod
    def forbid_placeholder(self) -> None:
        """Make the model guess where it would abstain."""


class PredictsValues(ABC):
    """It has a state before each token, from which a value head can predict the return."""

    @abstractmethod
    def add_value_head(self) -> nn.Linear: ...


class SearchesBeams(ABC):
    """It writes token by token, so that its likeliest text need not be its greedy one."""

    @abstractmethod
    def beam_search(self, clips: Sequence[np.ndarray], beams: int) -> Completions:
        """The best text found for each clip, as groups of one."""


class HearsFrames(ABC):
    """It gives a distribution over its units for every frame, and so can make a PPG."""

    @abstractmethod
    def log_posteriors(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's (frames, units)."""


class Stack(NamedTuple):
    layers: nn.Module
    depth: int
    rows: int
    """That one clip, with its group, puts through it."""


class EstimatesMemory(ABC):
    """It can say, with no weights, how much a training step puts through its layers."""

    @abstractmethod
    def layer_stacks(self, seconds: float, group_size: int) -> list[Stack]: ...

    @abstractmethod
    def logit_count(self, seconds: float, group_size: int) -> int:
        """For one clip and its group."""

    @classmethod
    def generation_config(cls, checkpoint: Checkpoint) -> Any:
        """The checkpoint's own, for a family that cannot be built without it."""
        return None
