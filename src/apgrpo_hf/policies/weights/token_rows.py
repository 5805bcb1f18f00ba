"""Applies an adapter's rows of the embedding table without copying the table.

PEFT copies all of it at every call, so twice for each sampled token, and takes the gradient of the copy.
"""

from typing import Any

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from torch import Tensor, nn

from apgrpo_hf.models.internals import embedding_scale


class _OwnRows(TrainableTokensLayer):
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        names = [name for name in self.active_adapters if name in self.trainable_tokens_delta]
        if self.disable_adapters or self.merged or len(names) != 1:
            return super().forward(x, *arguments, **options)
        table = self.base_layer
        rows = self.trainable_tokens_delta[names[0]].to(table.weight)
        ids = torch.tensor(self.token_indices[names[0]], device=x.device)
        if isinstance(table, nn.Linear):
            own = nn.functional.linear(x, rows, None if table.bias is None else table.bias[ids])
            return nn.functional.linear(x, table.weight, table.bias).index_copy(-1, ids, own)
        is_own, place = (x[..., None] == ids).max(dim=-1)
        found = torch.where(is_own[..., None], nn.functional.embedding(place, rows), table.weight[x])
        scale = embedding_scale(self)
        return found if scale is None else found * scale.to(found.dtype)


def avoid_table_copies(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, TrainableTokensLayer):
            module.__class__ = _OwnRows
