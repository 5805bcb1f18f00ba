"""Runs the weights of Silero's voice detector.

Its package does so by TorchScript, which torch no longer loads, or by ONNX Runtime, which reports its use.
"""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import conv1d, pad

# By its path, since importing the package would set torch to one thread.
_WEIGHTS = "silero_vad/data/silero_vad_16k.safetensors"
_WINDOW, _OVERLAP, _FOURIER_HOP, _WIDTH = 512, 64, 128, 128
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}


@cache
def _loaded() -> tuple[dict[str, Tensor], nn.LSTM]:
    weights = load_file(str(distribution("silero-vad").locate_file(_WEIGHTS)))
    memory = nn.LSTM(_WIDTH, _WIDTH, device="meta")
    own = {name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in memory.state_dict()}
    memory.load_state_dict(own, assign=True)
    return weights, memory


@torch.no_grad()
def voice_probabilities(samples: np.ndarray) -> np.ndarray:
    """One for each 32 ms of a 16 kHz clip."""
    weights, memory = _loaded()
    padded = torch.from_numpy(np.pad(samples, (_OVERLAP, -len(samples) % _WINDOW)))
    windows = pad(padded.unfold(0, _OVERLAP + _WINDOW, _WINDOW)[:, None], (0, _OVERLAP), "reflect")
    features = torch.hypot(*conv1d(windows, weights["stft_conv.weight"], stride=_FOURIER_HOP).chunk(2, dim=1))
    for name, stride in _STRIDES.items():
        features = conv1d(features, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, 1).relu()
    states = memory(features[..., 0])[0].relu()
    return conv1d(states.T, weights["final_conv.weight"], weights["final_conv.bias"])[0].sigmoid().numpy()
