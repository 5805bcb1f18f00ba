"""What the families' forward passes share."""

from collections.abc import Sequence

import numpy as np
import torch

OWN_ATTENTION = {"attn_implementation": "its attention is computed by this package, for a group at once"}


def full_precision() -> torch.autocast:
    """Feature extractors compute with torch on the CPU, and mixed precision must not reach them."""
    return torch.autocast("cpu", enabled=False)


class KeptPass[Result]:
    """The sampler's pass over some clips, with its graph, kept for the scorer to go on from."""

    def __init__(self) -> None:
        self._kept: tuple[Sequence[np.ndarray], Result] | None = None

    def keep(self, clips: Sequence[np.ndarray], result: Result) -> None:
        self._kept = (clips, result)

    def take(self, clips: Sequence[np.ndarray]) -> Result | None:
        """Only for the pass with gradients. The reference's pass has none, and other weights."""
        if self._kept is None or not torch.is_grad_enabled():
            return None
        (sampled, result), self._kept = self._kept, None
        return result if list(map(id, sampled)) == list(map(id, clips)) else None
