"""Heavy distortion of a clip's features, which a model must hear through to agree with its clean self."""

import numpy as np
import torch
from torch import Tensor

_SPEEDS = (0.8, 1.25)
_BANDS, _WIDEST_BAND = 2, 0.625
_GAPS_A_SECOND, _LONGEST_GAP_SECONDS = 2.5, 0.12


def spec_augment(features: Tensor, seconds: float, seed: int) -> Tensor:
    """Of (frames, bins): another tempo, missing bands and gaps. A model that takes samples gets only gaps."""
    generator = np.random.default_rng(seed)
    if features.ndim == 1:
        features = features.clone()
    else:
        frames, bins = max(round(len(features) / generator.uniform(*_SPEEDS)), 8), features.shape[1]
        features = torch.nn.functional.interpolate(features.T[None], frames, mode="linear")[0].T.clone()
        for width in generator.integers(int(_WIDEST_BAND * bins) + 1, size=_BANDS):
            low = generator.integers(bins - width + 1)
            features[:, low : low + width] = 0
    longest = _LONGEST_GAP_SECONDS * len(features) / seconds
    for place, length in generator.random((generator.poisson(_GAPS_A_SECOND * seconds), 2)):
        start = int(place * len(features))
        features[start : start + round(length * longest)] = 0
    return features
