"""Algorithms 1 and 2: learning rules, traits and a writer together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kmem import prompts, traits
from kmem.corpus.splits import Data, thin
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Model, Pass
from kmem.params import Params


def fit(p: Params, data: Data, lm1: LM1, lm2: LM2) -> Model:
    """The paper's model, from an untuned LM1."""
    first = initialise(p, data, lm1, lm2, first_rules(p, data.train, lm2))
    return best(iterate(first, data, lm2), lm2)


def iterate(first: Model, data: Data, lm2: LM2) -> list[Model]:
    """Algorithm 1. Notebook 3 has the same lines, for its reader to change."""
    p = first.p
    models = [first]
    for _ in range(p.iterations):
        last = models[-1]
        scores = e_step(last, data.train)
        z = traits.top(scores, p.rules_per_story)
        rules, rewrites = rewrite_rules(last, scores, lm2)
        model = m_step(last, data, rules, z, scores, rewrites)
        models.append(model)
        if stalled([done.loss for done in model.passes[1:]]):
            break
    return models


def seed_stories(p: Params, train: pd.DataFrame) -> pd.DataFrame:
    """Stories by randomly drawn training learners, all on different kanji."""
    drawn = train.head(0)
    for learner in train.learner.drop_duplicates().sample(frac=1, random_state=p.seed)[: p.init_learners]:
        own = train[(train.learner == learner) & ~train.kanji.isin(drawn.kanji)].drop_duplicates("kanji")
        drawn = pd.concat([drawn, own.sample(frac=1, random_state=p.seed).head(p.init_stories)])
    return drawn


def first_rules(p: Params, train: pd.DataFrame, lm2: LM2) -> list[str]:
    """K rules from LM2, unless the user gave their own."""
    return list(p.rules) or lm2.propose(seed_stories(p, train), p.K)


def untuned(p: Params, data: Data, lm1: LM1, lm2: LM2) -> Model:
    """A model before its first pass, with no rules yet."""
    nobody = traits.Traits(pd.DataFrame(), pd.DataFrame(), np.zeros(0))
    return Model("EM", p, lm1, lm2.backend.name, nobody, p.threshold, data.train, data.book, passes=[], iteration=-1)


def initialise(p: Params, data: Data, lm1: LM1, lm2: LM2, rules: list[str]) -> Model:
    """Algorithm 2: LM2 labels every story with the first rules, and LM1 is tuned on those labels."""
    z = lm2.label(data.train, rules, p.rules_per_story)
    return m_step(untuned(p, data, lm1, lm2), data, rules, z)


def e_step(model: Model, stories: pd.DataFrame) -> np.ndarray:
    """Equation 2: each story's log-likelihood per token under each rule, shaped (stories, rules)."""
    sums, tokens = model.lm1.score_rules(stories, model.texts)
    return sums / tokens[:, None]


def rewrite_rules(last: Model, scores: np.ndarray, lm2: LM2) -> tuple[list[str], list[dict]]:
    """Rewrite each rule from its highest-scoring stories. Rule k sees the new rules before it and the old after."""
    rules = list(last.texts)
    record = []
    for k, old in enumerate(last.texts):
        exemplars = last.stories.iloc[np.argsort(-scores[:, k], kind="stable")[: last.p.exemplars]]
        new = old if last.p.freeze_rules else lm2.rewrite(exemplars, rules[:k] + rules[k + 1 :], old, last.stories)
        if new == old:
            outcome = "unchanged"
        elif not new or new.casefold() in map(str.casefold, rules):
            outcome = "kept: the new rule was empty or a repeat"
        else:
            outcome = "rewritten"
            rules[k] = new
        record.append({"old": old, "proposed": new, "outcome": outcome, "exemplars": exemplars.index.tolist()})
    return rules, record


def m_step(
    last: Model,
    data: Data,
    rules: list[str],
    z: np.ndarray,
    scores: np.ndarray | None = None,
    rewrites: Sequence[dict] = (),
) -> Model:
    """Fit h and g to z, and fine-tune LM1 on each story with its rules. `scores` and `rewrites` are only kept."""
    fitted = traits.fit(data.train, z, last.p.l2)
    lm1 = tune(last, prompts.chosen(rules, z))
    return validated(replace(last, traits=fitted, lm1=lm1, scores=scores), data, rules, z, rewrites)


def tune(last: Model, asked: list[list[str]]) -> LM1:
    number = last.iteration + 1
    return last.lm1.tune(last.stories, asked, number, f"{last.name}, K={last.p.K}, pass {number}")


def validated(model: Model, data: Data, rules: list[str], z: np.ndarray, rewrites: Sequence[dict]) -> Model:
    """End a pass: record it, with the loss on validation learners, whose h is unknown."""
    switched_on = model.traits.cold_start(data.validation.kanji) > model.threshold
    loss = model.lm1.loss(data.validation, prompts.chosen(rules, switched_on))
    return replace(model, passes=[*model.passes, Pass(rules, z, loss, list(rewrites))], iteration=model.iteration + 1)


def stalled(losses: Sequence[float]) -> bool:
    """Early stopping: the latest pass did not lower the validation loss."""
    return len(losses) > 1 and losses[-1] >= losses[-2]


def best(models: list[Model], lm2: LM2) -> Model:
    """The iteration with the lowest validation loss, with its rules' fit. The initialisation is not an iteration."""
    kept = min(models[1:], key=lambda model: model.kept.loss)
    return replace(kept, passes=models[-1].passes, fit=rule_fit(kept, lm2))


def reading(model: Model, lm2: LM2) -> pd.DataFrame:
    """Every rule that LM2 finds in each of a fixed sample of the training stories."""
    sample = model.stories.sample(frac=1, random_state=0).head(model.p.fit_stories).sort_index()
    return lm2.read(sample, model.texts).set_axis(model.z.columns, axis=1)


def rule_fit(model: Model, lm2: LM2) -> np.ndarray:
    """(rules, 2): how often LM2 finds each rule in the stories that were given it, and in the others."""
    found = reading(model, lm2).astype(float)
    given = model.z.loc[found.index]
    return np.stack([found.where(given).mean(), found.where(~given).mean()], axis=1)


def with_other_K(p: Params, data: Data, lm1: LM1, lm2: LM2, K: int) -> Model:
    """The model behind Table 12 or 13."""
    changed = p.model_copy(update={"K": K, "rules": (), "freeze_rules": False})
    return fit(changed, replace(data, train=thin(data.train, p.ablation_stories)), lm1, lm2)


def with_other_seed(model: Model, data: Data, lm2: LM2, seed: int) -> Model:
    """The same first rules and labels, with another order of training, and so other exemplars and rewrites."""
    p = model.p.model_copy(update={"seed": seed, "rules": tuple(model.passes[0].texts)})
    return fit(p, data, LM1.from_params(p, model.lm1.machine), lm2)
