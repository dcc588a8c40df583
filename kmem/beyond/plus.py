"""EM+: the paper's steps, with the departures that the `plus_` parameters switch on."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem import em, prompts, traits
from kmem.backends.machine import Machine
from kmem.backends.recorded import Recorded
from kmem.beyond import history
from kmem.beyond.selection import Selector
from kmem.corpus.splits import Data
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Model
from kmem.params import Params


class Plus(Model):
    """A model that draws several stories and chooses one."""

    def write_each(self, stories: pd.DataFrame, asked: list[list[str]]) -> list[str]:
        return keyless_selector(self).best(self.lm1, stories, asked).text.tolist()


def reader(p: Params, machine: Machine) -> LM2:
    """EM+'s LM2. Only EM's requests were recorded."""
    return LM2.from_params(p.model_copy(update={"lm2": "catalogue"}) if p.lm2 == "recorded" else p, machine)


def keyless_selector(model: Model, **settings: Any) -> Selector:
    """It calls no endpoint, so rules in a chat model's words go unchecked."""
    checked = model.p.checked if model.lm2_name == "catalogue" else 0
    p = model.p.model_copy(update=settings | {"lm2": "catalogue", "checked": checked})
    return Selector(p, LM2.from_params(p, model.lm1.machine), model.stories)


def fit(p: Params, data: Data, lm1: LM1, lm2: LM2) -> Model:
    first = initialise(p, data, lm1, lm2, first_rules(p, data.train, lm2))
    return em.best(iterate(first, data, lm2), lm2)


def first_rules(p: Params, train: pd.DataFrame, lm2: LM2) -> list[str]:
    """Of a larger pool of rules, the K that vary most: half from learner to learner, half from kanji to kanji."""
    assert not isinstance(lm2.backend, Recorded)
    size = max(p.K, min(p.K * p.plus_pool, lm2.backend.most_rules(train)))
    pool = em.first_rules(p.model_copy(update={"K": size}), train, lm2)
    if len(pool) == p.K:
        return pool
    fitted = traits.fit(train, lm2.label(train, pool, len(pool)), None)
    by_kanji = fitted.cold_start(train.kanji)
    by_learner = expit(fitted.h.loc[train.learner].to_numpy() + fitted.of_kanji(train.kanji)) - by_kanji
    of_learners = traits.top(by_learner.var(0, keepdims=True), p.K - p.K // 2)
    of_kanji = traits.top(np.where(of_learners, -1, by_kanji.var(0)), p.K // 2)
    return prompts.chosen(pool, of_learners | of_kanji)[0]


def initialise(p: Params, data: Data, lm1: LM1, lm2: LM2, rules: list[str]) -> Model:
    start = replace(Plus(**vars(em.untuned(p, data, lm1, lm2))), name="EM+", threshold=p.plus_threshold)
    return m_step(start, data, rules, lm2.label(data.train, rules, p.rules_per_story), [])


def iterate(first: Model, data: Data, lm2: LM2) -> list[Model]:
    p = first.p
    models = [first]
    for _ in range(p.iterations):
        last = models[-1]
        eligible = possible_exemplars(last)
        scores = e_step(last, data.train, eligible if p.plus_relabel else None)
        reader = replace(lm2, given_up=tuple(compress(last.texts, unused_rules(last))))
        rules, rewrites = em.rewrite_rules(last, np.where(eligible, scores, -np.inf), reader)
        z = lm2.label(data.train, rules, p.rules_per_story) if p.plus_relabel else traits.top(scores, p.rules_per_story)
        model = m_step(replace(last, scores=scores), data, rules, z, rewrites)
        models.append(model)
        if em.stalled([done.loss for done in model.passes[1:]]):
            break
    return models


def gain(model: Model, stories: pd.DataFrame, where: np.ndarray | None = None) -> np.ndarray:
    """(stories, rules): how much likelier each rule makes a story than no rule does."""
    if where is not None:
        where = np.c_[where, np.ones(len(where), bool)]
    sums, _ = model.lm1.score_rules(stories, [*model.texts, ""], where)
    return sums[:, :-1] - sums[:, -1:]


def e_step(model: Model, stories: pd.DataFrame, where: np.ndarray | None = None) -> np.ndarray:
    if model.p.plus_gain:
        return gain(model, stories, where)
    sums, tokens = model.lm1.score_rules(stories, model.texts, where)
    return sums / tokens[:, None]


def unused_rules(model: Model) -> np.ndarray:
    """The rules that few stories follow and that no learner or kanji would be asked for."""
    h, g = model.traits.h, model.traits.g
    keenest = expit(np.maximum(h.max() + g.mean(), h.mean() + g.max()).to_numpy())
    return (model.kept.z.mean(0) < model.p.plus_reseed) & (keenest < model.threshold)


def possible_exemplars(model: Model) -> np.ndarray:
    """(stories, rules): a rule's own stories or, for an unused rule, the stories that no rule in use explains."""
    z = model.kept.z
    eligible = z.copy() if model.p.plus_relabel else np.ones_like(z)
    unused = unused_rules(model)
    eligible[:, unused] = ~z[:, ~unused].any(1, keepdims=True)
    return eligible


def with_dropout(z: np.ndarray, share: float, seed: list[int]) -> np.ndarray:
    """Cut a share of the rows to one rule or, in half of those, to none."""
    rng = np.random.default_rng(seed)
    draw = rng.random(len(z))
    one_rule = draw < share
    no_rule = draw < share / 2
    shown = z.copy()
    shown[one_rule] &= traits.top(z * rng.random(z.shape), 1)[one_rule]
    shown[no_rule] = False
    return shown


def m_step(last: Model, data: Data, rules: list[str], z: np.ndarray, rewrites: list[dict]) -> Model:
    p = last.p
    fitted = traits.fit(data.train, z, None if p.plus_fitted_prior else p.l2)
    shown = with_dropout(z, p.plus_rule_dropout, [p.seed, last.iteration + 1])
    taught = replace(last, stories=history.for_training(data.train, p.plus_history, p.seed))
    lm1 = em.tune(taught, prompts.chosen(rules, shown))
    return em.validated(replace(last, traits=fitted, lm1=lm1), data, rules, z, rewrites)
