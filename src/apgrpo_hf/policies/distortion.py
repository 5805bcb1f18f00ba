"""Heavy distortion of a clip's features, which a model must hear through to agree with its clean self."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apgrpo_hf.audio import SAMPLE_RATE
from apgrpo_hf.audio.perturbation import seed_of

_SPEEDS = (0.8, 1.25)
_BANDS, _WIDEST_BAND = 2, 0.625
_GAPS_A_SECOND, _LONGEST_GAP_SECONDS = 2.5, 0.12


@dataclass(frozen=True)
class Distortion:
    """Another tempo, missing bands and gaps. A model that takes samples gets only gaps."""

    seed: int
    strength: float = 1.0
    """Scales the bands' width and the gaps' number."""

    def __call__(self, features: Tensor, clip: np.ndarray, most_frames: float = np.inf) -> Tensor:
        """Of (frames, bins), in which 0 says nothing."""
        # By the clip's content, so that neither its batch nor its process changes the draw.
        generator = np.random.default_rng(seed_of(self.seed, zlib.crc32(clip.tobytes())))
        if features.ndim == 1:
            features = features.clone()
        else:
            frames = int(min(max(round(len(features) / generator.uniform(*_SPEEDS)), 8), most_frames))
            features = torch.nn.functional.interpolate(features.T[None], frames, mode="linear")[0].T.clone()
            bins = features.shape[1]
            for width in generator.integers(int(self.strength * _WIDEST_BAND * bins) + 1, size=_BANDS):
                low = generator.integers(bins - width + 1)
                features[:, low : low + width] = 0
        seconds = len(clip) / SAMPLE_RATE
        longest = _LONGEST_GAP_SECONDS * len(features) / seconds
        gaps = generator.poisson(self.strength * _GAPS_A_SECOND * seconds)
        for place, length in generator.random((gaps, 2)):
            start = int(place * len(features))
            features[start : start + round(length * longest)] = 0
        return features
