"""What a learner's own stories say about their style. All of it is worked out on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem import em
from kmem.backends import catalogue
from kmem.support.errors import KmemError
from kmem.traits import top
from kmem.tutor.fitted import Fitted

LM1_STORIES = 60  # when LM1 has to score every rule, a sample this large is read


@dataclass(frozen=True)
class Style:
    h: np.ndarray
    table: pd.DataFrame  # by rule: the learner's chance of using it, the population's, and their best example
    cluster: str
    summary: str


def evidence(model: Fitted, stories: pd.DataFrame) -> np.ndarray:
    """(stories, rules) scores, positive where a story follows a rule."""
    if model.from_catalogue:
        return catalogue.logits(stories.story.tolist(), model.rules)
    return em.e_step(model.p, model.lm, stories, model.rules, em.Method(gain=True))


def followed(model: Fitted, scores: np.ndarray) -> np.ndarray:
    return (scores > 0) & top(scores, model.p.rules_per_story)


def numbered(model: Fitted, numbers: Sequence[int]) -> list[str]:
    """The rules with these numbers, counted from 1."""
    if not all(1 <= n <= len(model.rules) for n in numbers):
        listed = "".join(f"\n{k + 1:3}. {rule}" for k, rule in enumerate(model.rules))
        raise KmemError(f"This model's rules are numbered 1 to {len(model.rules)}:{listed}")
    return [model.rules[n - 1] for n in dict.fromkeys(numbers)]


def style(model: Fitted, stories: pd.DataFrame, liked: Sequence[str] = ()) -> Style:
    """With no stories, each liked rule counts as if three stories had followed it."""
    traits, read = model.traits, stories
    if not model.from_catalogue and len(stories) > LM1_STORIES:
        read = stories.sample(LM1_STORIES, random_state=0)
    if len(read):
        scores = evidence(model, read)
        z = followed(model, scores)
        h, spread = traits.of_learner(read.kanji, z)
        examples = np.where(z.any(0), read.story.to_numpy()[np.where(z, scores, -np.inf).argmax(0)], "")
        basis = f"{'a random ' * (len(read) < len(stories))}{len(read):,} of your {len(stories):,} stories"
    else:
        ticks = np.tile(np.isin(model.rules, liked), (3 * bool(liked), 1))
        h, spread = traits.of_learner([""] * len(ticks), ticks)
        examples, basis = np.full(len(h), ""), "the rules that you like" if liked else "the typical learner"
    g = traits.g.mean().to_numpy()
    chances = {"you": h, "low": h - 1.96 * spread, "high": h + 1.96 * spread, "population": traits.h.mean().to_numpy()}
    table = pd.DataFrame(
        {"rule": model.rules, **{k: expit(x + g) for k, x in chances.items()}, "your_example": examples}
    )
    cluster = str(((model.centres - h) ** 2).sum(axis=1).idxmin())
    return Style(
        h, table, cluster, f"Based on {basis}. Your nearest learner cluster is {cluster} of {len(model.centres)}."
    )


def question(rule: str) -> str:
    """A rule in reverse, as Section 5.2 proposes."""
    if rule in catalogue.entries():
        return catalogue.entries()[rule]["question"]
    return f"What comes to mind if you {rule[:1].lower()}{rule[1:].rstrip('.')}?"
