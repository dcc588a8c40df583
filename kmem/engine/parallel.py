"""Data parallelism on Accelerate. The main process runs the notebooks' code, and hands LM1's jobs to the rest.

With one process, which is how the notebooks themselves run, each function here does the obvious thing.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce
from torch import distributed

T = TypeVar("T")
Job = TypeVar("Job", bound=Callable)


def join(cpu: bool) -> None:
    """Join the processes that `accelerate launch` started. The others wait while the main one calls LM2."""
    # Imported later, as transformers does, this would keep the group in its default arguments and defeat `leave`.
    import_module("torch.distributed.nn")
    PartialState(cpu=cpu, timeout=timedelta(days=1))


def leave() -> None:
    """Stop the group's threads. One that is still freeing a tensor when Python exits aborts the process."""
    PartialState().destroy_process_group()


def processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def _broadcast(value: Any = None) -> Any:
    """The main process's value, in every process."""
    return value if processes() == 1 else broadcast_object_list([value])[0]


def from_main(make: Callable[[], T]) -> T:
    """Call `make` in the main process alone, and give every process the result."""
    return _broadcast(make() if rank() == 0 else None)


def everywhere(job: Job) -> Job:
    """Make a job run in every process when the main one calls it."""

    @wraps(job)
    def in_every_process(*args: Any) -> Any:
        if rank() == 0:
            _broadcast((in_every_process, args))
        return job(*args)

    return cast(Job, in_every_process)


def serve() -> None:
    """In the other processes: run jobs until the main one calls `dismiss`."""
    while order := _broadcast():
        job, args = order
        job(*args)


def dismiss() -> None:
    _broadcast(None)


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's run of the items. Neighbours stay together, since they share prefixes."""
    return items[len(items) * rank() // processes() : len(items) * (rank() + 1) // processes()]


def gather(results: list[T]) -> list[T]:
    """The results of every share, in order."""
    return results if processes() == 1 else gather_object(results)


def sum_gradients(parameters: list[torch.nn.Parameter]) -> None:
    if processes() > 1:
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        for p, grad in zip(parameters, reduce(flat, "sum").split([p.numel() for p in parameters])):
            p.grad = grad.view_as(p)
