"""Keeps what a frozen encoder made of each clip."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

_MOST_BYTES = 2**30 * 3 // 2


class EncodingCache:
    """A frozen encoder is one set of weights for sampler, reference and scorer, in every epoch."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[bytes, int], Tensor] = OrderedDict()
        self._bytes = 0

    def put(self, clip: np.ndarray, encoding: Tensor) -> None:
        if (key := _key(clip, 1)) not in self._kept:
            self._keep(key, encoding)

    def _keep(self, key: tuple[bytes, int], encoding: Tensor) -> None:
        self._kept[key] = encoding.to("cpu", copy=True)
        self._bytes += encoding.nbytes

    def get(
        self,
        clips: Sequence[np.ndarray],
        encode: Callable[[list[np.ndarray]], Sequence[Tensor]],
        stride: int = 1,
    ) -> list[Tensor]:
        """On the CPU, since a GPU's memory has better uses."""
        keys = [_key(clip, stride) for clip in clips]
        if new := {key: clip for key, clip in zip(keys, clips, strict=True) if key not in self._kept}:
            with torch.no_grad():
                for key, encoding in zip(new, encode(list(new.values())), strict=True):
                    self._keep(key, encoding)
        for key in keys:
            self._kept.move_to_end(key)
        found = [self._kept[key] for key in keys]
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._kept.popitem(last=False)[1].nbytes
        return found


def _key(clip: np.ndarray, stride: int) -> tuple[bytes, int]:
    return hashlib.sha1(clip.tobytes()).digest(), stride
