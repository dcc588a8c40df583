"""Whether asking for a rule changes what is written."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kmem.backends import catalogue
from kmem.beyond.selection import Selector
from kmem.evaluation import compliance, intervals
from kmem.evaluation.metrics import ratio
from kmem.model import Model


def written(model: Model, stories: pd.DataFrame, selector: Selector) -> pd.DataFrame:
    """On a few kanji, a `story` for each `rule` asked for alone, and one for the empty rule."""
    p = model.p
    if isinstance(selector.lm2.backend, catalogue.Catalogue) and not set(model.texts) <= catalogue.entries().keys():
        selector = replace(selector, p=p.model_copy(update={"checked": 0}))  # or it would ask the checker
    kanji = stories.drop_duplicates("kanji").sample(frac=1, random_state=p.seed).head(p.steer_kanji)
    table = pd.concat([kanji.assign(rule=rule) for rule in [*model.texts, ""]], ignore_index=True)
    return table.assign(story=selector.best(model.lm1, table, [[rule] if rule else [] for rule in table.rule]).text)


def steering(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """How often each rule is followed when asked for and when not, by the checker. Intervals are over kanji."""
    p = model.p
    free = table[table.rule == ""]
    pairs = [(story, rule) for rule in model.texts for story in (*table.story[table.rule == rule], *free.story)]
    found = compliance.entailed(model.lm1.machine, p.checker, pairs).reshape(len(model.texts), 2, -1)
    rows = []
    for rule, (yes, no) in zip(["all rules", *model.texts], [found.mean(0), *found.astype(float)]):
        for metric, values in (("asked", yes), ("not_asked", no), ("steering", yes - no)):
            value = intervals.estimate(free.kanji.tolist(), ratio(values), None, p.resamples, p.seed)
            rows.append((rule, metric, *value, np.nan, f"on {len(free)} kanji, by {p.checker}"))
    return pd.DataFrame(rows, columns=intervals.COLUMNS)
