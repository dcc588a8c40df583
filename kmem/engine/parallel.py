"""Data parallelism on Accelerate. The main process runs the experiment and hands LM1's jobs to the rest.

With one process, which is how the notebooks run, each function here does the obvious thing.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce

T = TypeVar("T")

rank, world = 0, 1


def join(cpu: bool) -> None:
    """Join the processes that `accelerate launch` started. The others wait while the main one calls LM2."""
    global rank, world
    # Imported later, as transformers does, this would keep the group in its default arguments and defeat `leave`.
    import_module("torch.distributed.nn")
    state = PartialState(cpu=cpu, timeout=timedelta(days=1))
    rank, world = state.process_index, state.num_processes


def leave() -> None:
    """Stop the group's threads. One that is still freeing a tensor when Python exits aborts the process."""
    PartialState().destroy_process_group()


def from_main(make: Callable[[], T]) -> T:
    """Call `make` in the main process alone, and give every process the result."""
    return make() if world == 1 else broadcast_object_list([make() if rank == 0 else None])[0]


def everywhere(job: Callable[..., T], *args: Any) -> T:
    """From the main process: run a job in all of them."""
    from_main(lambda: (job, args))
    return job(*args)


def serve() -> None:
    """In the other processes: run jobs until the main one calls `dismiss`."""
    while order := from_main(tuple[Any, ...]):
        order[0](*order[1])


def dismiss() -> None:
    from_main(tuple)


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's run of the items. Neighbours stay together, since they share prefixes."""
    return items[len(items) * rank // world : len(items) * (rank + 1) // world]


def gather(results: list[T]) -> list[T]:
    """The results of every share, in order."""
    return results if world == 1 else gather_object(results)


def sum_gradients(parameters: list[torch.nn.Parameter]) -> None:
    if world > 1:
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        for p, grad in zip(parameters, reduce(flat, "sum").split([p.numel() for p in parameters])):
            p.grad = grad.view_as(p)
