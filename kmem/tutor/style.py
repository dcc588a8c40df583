"""What a learner's own stories say about their style. All of it is worked out on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem.backends import catalogue
from kmem.beyond import plus
from kmem.evaluation import clustering
from kmem.model import Model
from kmem.traits import followed

LM1_STORIES = 60  # when LM1 has to score every rule, a sample this large is read


@dataclass(frozen=True)
class Style:
    h: np.ndarray
    table: pd.DataFrame  # by rule: the learner's chance of using it, the population's, and their best example
    summary: str


def _by_classifier(model: Model) -> list[str]:
    """The rules that the catalogue's classifier can find in a learner's stories. If none, LM1 scores them all."""
    return [rule for rule in model.texts if rule in catalogue.recognised()]


def evidence(model: Model, stories: pd.DataFrame) -> np.ndarray:
    """(stories, rules) scores: positive where a story follows a rule, and minus infinity if that cannot be told."""
    rules = _by_classifier(model)
    if not rules:
        return plus.gain(model, stories)
    scores = catalogue.Catalogue(model.lm1.machine, model.p.checker).logits(stories.story.tolist(), rules)
    return pd.DataFrame(scores, columns=rules).reindex(columns=model.texts, fill_value=-np.inf).to_numpy()


def style(model: Model, stories: pd.DataFrame, liked: Sequence[str] = ()) -> Style:
    """With no stories, each liked rule counts as if three stories had followed it."""
    traits = model.traits
    read = stories
    if not _by_classifier(model) and len(stories) > LM1_STORIES:
        read = stories.sample(LM1_STORIES, random_state=0)
    examples = np.full(len(model.texts), "")
    told = np.ones(len(model.texts), bool)
    if len(read):
        scores = evidence(model, read)
        z = followed(scores, model.p.rules_per_story)
        h, spread = traits.of_learner(read.kanji, z)
        told = np.isfinite(scores).any(0)
        h[~told] = traits.h.mean().to_numpy()[~told]
        clearest = np.where(z, scores, -np.inf).argmax(0)
        examples = np.where(z.any(0), read.story.to_numpy()[clearest], "")
        basis = f"{len(read):,} of your stories"
        if len(read) < len(stories):
            basis = f"a random {basis}"
    elif liked:
        h, spread = traits.of_learner([""] * 3, np.tile(np.isin(model.texts, liked), (3, 1)))
        basis = "the rules that you like"
    else:
        h, spread = traits.of_learner([], np.zeros((0, len(model.texts))))
        basis = "the typical learner"
    g = traits.g.mean().to_numpy()
    table = pd.DataFrame(
        {
            "rule": model.texts,
            "you": expit(h + g),
            "low": expit(h - 1.96 * spread + g),
            "high": expit(h + 1.96 * spread + g),
            "population": expit(traits.h.mean().to_numpy() + g),
            "your_example": examples,
        }
    )
    centres = clustering.cluster(model.lm1.machine.store, traits.h, model.p.covariance, model.p.seed).centres
    cluster = ((centres - h) ** 2).sum(axis=1).idxmin()
    summary = f"Based on {basis}. Your nearest learner cluster is {cluster} of {len(centres)}."
    if not told.all():
        summary += f" Of the {len(told)} rules, {told.sum()} can be told from a story's text, and are shown."
    return Style(h, table[told], summary)


def question(rule: str) -> str:
    """A rule in reverse, as Section 5.2 proposes."""
    if rule in catalogue.entries():
        return catalogue.entries()[rule]["question"]
    return f"What comes to mind if you {rule[:1].lower()}{rule[1:].rstrip('.')}?"
