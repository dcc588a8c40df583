"""Are a model's rules real? Whether asking for one changes what is written, and how far they overlap."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kmem.backends import catalogue
from kmem.beyond.selection import Selector
from kmem.evaluation import compliance, intervals
from kmem.evaluation.metrics import ratio
from kmem.model import Model


def without_checker(selector: Selector, rules: list[str]) -> Selector:
    """The catalogue would ask the checker about a rule that it lacks. Then no model's candidates are checked."""
    if isinstance(selector.lm2.backend, catalogue.Catalogue) and not set(rules) <= catalogue.entries().keys():
        return replace(selector, p=selector.p.model_copy(update={"checked": 0}))
    return selector


def steering(model: Model, stories: pd.DataFrame, selector: Selector) -> pd.DataFrame:
    """How often each rule is followed when asked for alone, and when none is. Intervals are over kanji."""
    p = model.p
    kanji = stories.drop_duplicates("kanji").sample(frac=1, random_state=p.seed).head(p.steer_kanji)
    prompts = [[rule] for rule in model.texts] + [[]]
    asked = [rules for rules in prompts for _ in kanji.index]
    texts = selector.best(model.lm1, pd.concat([kanji] * len(prompts)), asked).text.tolist()
    *guided, free = np.reshape(texts, (len(prompts), len(kanji))).tolist()
    pairs = [(text, rule) for rule, own in zip(model.texts, guided) for text in (*own, *free)]
    found = compliance.entailed(model.lm1.machine, p.checker, pairs).reshape(len(model.texts), 2, -1)
    rows = []
    for rule, (yes, no) in zip(["all rules", *model.texts], [found.mean(0), *found.astype(float)]):
        for metric, values in (("asked", yes), ("not_asked", no), ("steering", yes - no)):
            value = intervals.estimate(kanji.kanji.tolist(), ratio(values), None, p.resamples, p.seed)
            rows.append((f"{model.name}: {rule}", metric, *value, np.nan, f"on {len(kanji)} kanji, by {p.checker}"))
    return pd.DataFrame(rows, columns=intervals.COLUMNS)


def overlap(model: Model) -> pd.DataFrame:
    """How far rules go to the same stories: Jaccard overlap of z's columns, and shared exemplars."""
    both = model.kept.z.T.astype(float) @ model.kept.z
    jaccard = both / np.maximum(1, both.diagonal() + both.diagonal()[:, None] - both)
    pairs = jaccard[np.triu_indices(len(both), 1)]
    exemplars = [story for rewrite in model.kept.rewrites for story in rewrite["exemplars"]]
    table = pd.DataFrame(
        {
            "row": f"{model.name} rules",
            "metric": ["mean_overlap", "greatest_overlap", "distinct_exemplars"],
            "value": [pairs.mean(), pairs.max(), len(set(exemplars)) / max(1, len(exemplars))],
            "note": "describes the fitted model, so it has no interval",
        }
    )
    return table.reindex(columns=intervals.COLUMNS)
