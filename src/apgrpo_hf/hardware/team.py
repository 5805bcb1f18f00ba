"""Spreads batches over the processes of `accelerate launch`. The first process does all else."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

import torch.distributed as distributed

# The others wait while the first checks a whole corpus's audio.
_PATIENCE = timedelta(days=1)


def lead_or_serve(work: Callable[[], None]) -> None:
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    if distributed.get_rank():
        _serve()
    else:
        # On an error the launcher stops the others, wherever they are.
        work()
        _hand_out([None] * distributed.get_world_size())
    distributed.destroy_process_group()


def spread(job: Any, batches: Iterable[Any]) -> Iterator[Any]:
    """`job(batch)` for each batch, in order. `job` is a dataclass, and loads its own model."""
    if not distributed.is_initialized():
        yield from map(job, batches)
        return
    size, remaining, unloaded = distributed.get_world_size(), iter(batches), replace(job)
    while turn := list(islice(remaining, size)):
        _hand_out([None, *((unloaded, turn[rank : rank + 1]) for rank in range(1, size))])
        results: list[Any] = [None] * size
        distributed.gather_object([job(turn[0])], results)
        yield from (result for own in results for result in own)


def _hand_out(orders: list[Any] | None) -> Any:
    received = [None]
    distributed.scatter_object_list(received, orders)
    return received[0]


def _serve() -> None:
    job: Any = None
    while order := _hand_out(None):
        job = job if job == order[0] else order[0]
        distributed.gather_object([job(batch) for batch in order[1]])
