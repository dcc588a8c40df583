"""Run kmem and each peer in turn on the same inputs, check that they agree, and print a table."""

import argparse
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch

from benchmarks import contenders as c
from benchmarks import inputs
from benchmarks.race import race
from kmem.params import Params

STEPS = ["long", "short", "training", "generation", "traits", "growth"]


def within(bound: float) -> Callable:
    def compare(a: np.ndarray, b: np.ndarray) -> tuple[bool, str]:
        gap = np.abs(a - b).max()
        return gap < bound, f"differ by {gap:.0e}"

    return compare


def losses(a: float, b: float) -> tuple[bool, str]:
    return abs(a - b) < 0.02 * b, f"loss {a:.3f} / {b:.3f}"


def lengths(a: list, b: list) -> tuple[bool, str]:
    ours, theirs = (np.mean([len(tokens) for tokens in side]) for side in (a, b))
    return abs(ours - theirs) < 0.2 * theirs, f"mean tokens {ours:.0f} / {theirs:.0f}"


def same_text(a: list, b: list) -> tuple[bool, str]:
    return a == b, f"{sum(x == y for x, y in zip(a, b))} of {len(a)} texts equal"


def steps(args: Namespace, table: pd.DataFrame) -> Iterator[bool]:
    n = args.scale
    fast = inputs.machine().precision
    one_each = table.drop_duplicates("kanji")[::-1]
    for prompt, count in (("long", 8 * n), ("short", 16 * n)):
        if prompt in args.steps:
            precision = fast if args.llama_shape else "float32"
            field = {
                "kmem": c.kmem_scores,
                "lm-evaluation-harness": c.harness_scores,
                "sorted batches": c.sorted_scores,
            }
            parts = {
                "many stories a kanji": inputs.take(table, count),
                "one a kanji": inputs.take(one_each, count // 2),
            }
            bound = within(1e-4 if precision == "float32" else 0.1)
            cases = {
                f"E-step, {prompt} prompt, {len(part) * 10} pairs, {name}": (
                    inputs.e_step(args, part, prompt),
                    len(part) * 10,
                    bound,
                )
                for name, part in parts.items()
            }
            yield race(args, field, precision, inputs.e_step(args, table[-1:], prompt)[:4], cases)
    prompt = "long" if args.llama_shape else "short"
    if "training" in args.steps:
        pairs = inputs.three_rules(args, inputs.take(table.sample(frac=1, random_state=0), 96 * n + 32), prompt)
        case = {f"Training, {96 * n} stories": ((pairs[32:], pairs[:32]), 96 * n, losses)}
        yield race(args, {"kmem": c.kmem_training, "TRL": c.trl_training}, fast, (pairs[:16], pairs[:1]), case)
    if "generation" in args.steps:
        asks = [ids for ids, _ in inputs.three_rules(args, inputs.take(one_each, 8 * n), prompt)]
        field = {"kmem": c.kmem_candidates, "generate": c.generate_candidates}
        case = {f"16 candidates for {len(asks)} kanji": ((asks, False), 16 * len(asks), lengths)}
        yield race(args, field, fast, (asks[:1], True), case)
        if not args.llama_shape:  # random weights leave near ties, which rounding decides
            case = {f"Greedy text for {len(asks)} kanji": ((asks, True), len(asks), same_text)}
            yield race(args, field, "float32", (asks[:1], True), case)
    if "traits" in args.steps:
        rng = np.random.default_rng(0)
        size = 93_000
        who = rng.zipf(1.1, size) % 4900
        what = rng.integers(0, 2200, size)
        z = rng.logistic(size=(size, 10)) < rng.normal(-1, 1, (4900, 10))[who] + rng.normal(0, 1, (2200, 10))[what]
        data = pd.DataFrame({"learner": who, "kanji": what}), z
        field = {"kmem": c.kmem_traits, "scikit-learn": c.sklearn_traits}
        yield race(
            args, field, "float64", (data[0][:500], z[:500]), {f"h and g, {size} stories": (data, size, within(1e-3))}
        )
    if "growth" in args.steps:
        sizes = (900, 9000) if args.llama_shape else (16 * n, 160 * n)
        cases = {
            f"E-step alone, {k} stories": (inputs.e_step(args, inputs.take(table, k), prompt), 10 * k, None)
            for k in sizes
        }
        yield race(args, {"kmem": c.kmem_scores}, fast, inputs.e_step(args, table[-8:], prompt), cases)
        sizes = (200, 2000) if args.llama_shape else (32 * n, 320 * n)
        pairs = inputs.three_rules(args, inputs.take(table, sizes[1]).sample(frac=1, random_state=0), prompt)
        cases = {f"Training alone, {k} stories": ((pairs[:k], pairs[:1]), k, None) for k in sizes}
        yield race(args, {"kmem": c.kmem_training}, fast, (pairs[-32:], pairs[:1]), cases)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="multiply the inputs' size")
    parser.add_argument("--corpus", default="koohii")
    parser.add_argument("--lm1", default=Params().lm1)
    parser.add_argument("--llama-shape", action="store_true", help="Llama-3.2-3B's shape, with random weights")
    args = parser.parse_args()
    table = inputs.stories(args.corpus)
    print(inputs.machine().describe(), f"torch {torch.__version__}\n")
    print("| Case | Peer | kmem, a second | Peer, a second | Times faster | Peak GB | Answers |\n" + "|---" * 7 + "|")
    if not all(list(steps(args, table))):
        sys.exit("Some answers disagree.")


if __name__ == "__main__":
    main()
