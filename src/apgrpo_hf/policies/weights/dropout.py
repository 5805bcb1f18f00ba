"""Takes the randomness out of a model, so that sampler and scorer agree."""

from torch import nn


def remove_dropout(model: nn.Module) -> None:
    """All but an adapter's. Many architectures keep a rate as a number, which TRL's helper would miss."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and "lora_" not in name:
            module.p = 0.0
        for key, value in vars(module).items():
            if "drop" in key and isinstance(value, float):
                setattr(module, key, 0.0)
