"""Timing contenders in turn. Each has a process of its own, so that its peak memory is its own."""

import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from benchmarks import contenders as c
from benchmarks import inputs

_work: dict[tuple, c.Work] = {}


def _time(contender: Callable, args: Namespace, precision: str, data: Any) -> tuple[float, float, Any]:
    """In the contender's process: seconds, peak GB and the answer."""
    if (contender, precision) not in _work:
        _work[contender, precision] = contender(args, precision)
    on_gpu = inputs.machine().device == "cuda"
    start = time.perf_counter()
    answer = _work[contender, precision](data)
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, (torch.cuda.max_memory_allocated() if on_gpu else resident) / 1e9, answer()


def race(args: Namespace, field: dict[str, Callable], precision: str, warm_up: Any, cases: dict[str, tuple]) -> bool:
    """Print a row for each case and peer. A case is (data, how many items it has, how to compare answers)."""
    agreed = True
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in field}

        def each(data: Any) -> dict[str, tuple]:
            return {name: pools[name].submit(_time, field[name], args, precision, data).result() for name in field}

        each(warm_up)
        for case, (data, items, compare) in cases.items():
            rounds = [each(data) for _ in range(args.rounds)]
            rate = {name: items / np.median([r[name][0] for r in rounds]) for name in field}
            _, our_peak, ours = rounds[-1]["kmem"]
            if len(field) == 1:
                ours = f"{rate['kmem']:.1f} | | | {our_peak:.1f} | {items / rate['kmem']:.1f} s"
                print(f"| {case}, {precision} | | {ours} |")
            for peer in list(field)[1:]:
                ratios = [r[peer][0] / r["kmem"][0] for r in rounds]
                _, peak, theirs = rounds[-1][peer]
                same, how = compare(ours, theirs)
                if not same:
                    agreed = False
                    how += " DISAGREE"
                spread = f"**{np.median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})"
                cells = [f"{case}, {precision}", peer, f"{rate['kmem']:.1f}", f"{rate[peer]:.1f}", spread]
                print("|", " | ".join([*cells, f"{our_peak:.1f} / {peak:.1f}", how]), "|")
    return agreed
