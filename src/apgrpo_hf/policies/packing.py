"""Lays a frozen model's weights out for oneDNN once, where torch would do so again for every product.

That triples the speed of a decoding step, whose products have few rows. In float32 it also takes the place
of MKL, which on AMD processors is a third as fast. Only the order of the sums changes.
"""

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation, SiLUActivation

from apgrpo_hf.models.memory import release_freed_memory

Activation = tuple[str, list[float], str]

# In Whisper, Parakeet and wav2vec2: the name of a layer, and of the activation that only it feeds.
_ACTIVATION_NAMES = {
    "fc1": "activation_fn",
    "linear1": "activation",
    "intermediate_dense": "intermediate_act_fn",
}
# oneDNN's operation, its numbers and its algorithm.
_FUSED: dict[type, Activation] = {GELUActivation: ("gelu", [], "none"), SiLUActivation: ("swish", [], "")}


class PackedLinear(nn.Module):
    """It uses the operators that `torch.compile` does for frozen weights, and so needs no compiler."""

    def __init__(self, layer: nn.Linear, activation: Activation | None) -> None:
        super().__init__()
        self.bias, self._activation = layer.bias, activation or ("none", [], "")
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            inputs.to(self._packed.dtype), self._packed, self.bias, *self._activation
        )


def can_pack() -> bool:
    """Only x86 has been measured."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def pack_linear_layers(model: nn.Module) -> None:
    """For a model on the CPU that only calls these layers. It can then not be trained, moved or saved."""
    for path in [path for path, module in model.named_modules() if type(module) is nn.Linear]:
        above, _, name = path.rpartition(".")
        parent, next_name = model.get_submodule(above), _ACTIVATION_NAMES.get(name, "")
        if activation := _FUSED.get(type(getattr(parent, next_name, None))):
            setattr(parent, next_name, nn.Identity())
        setattr(parent, name, PackedLinear(getattr(parent, name), activation))
        # The loader's threads made the old weight, and glibc would not give its memory to this thread.
        release_freed_memory()
