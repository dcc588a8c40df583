"""LM1, the model that scores and writes stories. An `LM1` only names weights; its three verbs are stages.

transformers is imported when a stage has to be computed, so a finished run reopens without it.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmem.backends import hub
from kmem.engine import devices
from kmem.params import Params
from kmem.support import progress, store

PART = 4096  # pairs scored in one stage, and twice the texts written: a kill loses minutes at most


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    targets: str


@dataclass(frozen=True)
class LM1:
    model: hub.Model
    precision: str
    lora: Lora | None = None
    adapter: str = ""  # a file in the store, named by its checksum


@dataclass(frozen=True)
class Recipe:
    lora: Lora
    learning_rate: float
    batch_size: int
    epochs: int
    seed: int


@dataclass(frozen=True)
class Ask:
    """One text to write: greedily, or sampled from `seed`. `nudge` raises the logits of `words`.

    `guidance` magnifies the difference that `prompt` makes over `plain`, except towards the added words themselves.
    """

    prompt: str
    seed: int | None = None
    temperature: float = 1.0
    words: tuple[str, ...] = ()
    nudge: float = 0.0
    plain: str = ""
    guidance: float = 0.0


def base(p: Params, name: str = "") -> LM1:
    """LM1 before any fine-tuning, or the model of another name."""
    return LM1(hub.locate(name or p.lm1), devices.precision(p.precision))


def unload() -> None:
    if "kmem.engine.jobs" in sys.modules:
        _run("unload")


def _run(job: str, *args: Any) -> Any:
    from kmem.engine import jobs, parallel

    return parallel.everywhere(getattr(jobs, job), *args)


@store.stage(version=1)
def lm1_scores(lm: LM1, pairs: list[tuple[str, str]]) -> np.ndarray:
    return _run("score", lm, pairs)


@store.stage(version=1)
def lm1_adapters(lm: LM1, pairs: list[tuple[str, str]], recipe: Recipe) -> dict[str, np.ndarray]:
    return _run("tune", lm, pairs, recipe, lm1_adapters.index(lm, pairs, recipe).with_suffix(".checkpoint"))


@store.stage(version=1)
def lm1_texts(lm: LM1, asks: list[Ask], limit: int) -> list[tuple[str, bool]]:
    return _run("write", lm, asks, limit)


def score(lm: LM1, prompts: Sequence[str], stories: Sequence[str], label: str) -> tuple[np.ndarray, np.ndarray]:
    """Each story's summed log-probability given its prompt, and its tokens, the end token included."""
    rows = store.in_parts(lambda part: lm1_scores(lm, part), list(zip(prompts, stories)), PART, label)
    sums, tokens = np.array(rows).reshape(-1, 2).T
    return sums, tokens


def loss(lm: LM1, prompts: Sequence[str], stories: Sequence[str]) -> float:
    """The mean negative log-probability of a story token."""
    sums, tokens = score(lm, prompts, stories, "Validation loss")
    return float(-sums.sum() / tokens.sum())


def tune(p: Params, lm: LM1, prompts: Sequence[str], stories: Sequence[str], number: int, label: str) -> LM1:
    """LM1 after one more pass over the stories. Each pass `number` shuffles them anew."""
    lora = Lora(p.lora_rank, p.lora_alpha, p.lora_dropout, p.lora_targets)
    recipe = Recipe(lora, p.learning_rate, p.batch_size, p.epochs, p.seed * 100 + number)
    pairs, lm = list(zip(prompts, stories)), LM1(lm.model, lm.precision) if p.restart else lm
    with progress.bar(label, len(pairs) * p.epochs):
        file = lm1_adapters.file(lm, pairs, recipe)
    lm1_adapters.index(lm, pairs, recipe).with_suffix(".checkpoint").unlink(missing_ok=True)
    return replace(lm, lora=lora, adapter=file.relative_to(store.root).as_posix())


def draw(lm: LM1, asks: Sequence[Ask], limit: int, label: str) -> list[tuple[str, bool]]:
    """Each text, and whether it ended within `limit` tokens."""
    return store.in_parts(lambda part: lm1_texts(lm, part, limit), asks, PART // 2, label, lambda a: a.prompt)


def write(lm: LM1, prompts: Sequence[str], max_new_tokens: int, label: str = "Writing") -> list[str]:
    """The greedy reply to each prompt."""
    return [text for text, _ in draw(lm, [Ask(prompt) for prompt in prompts], max_new_tokens, label)]
