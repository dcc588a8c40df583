"""Whether a model's rules describe their stories, by LM2's reading of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kmem import em
from kmem.lm2 import LM2
from kmem.model import Model


def clearest(model: Model, lm2: LM2, count: int = 2) -> pd.DataFrame:
    """For each rule, of its stories in which LM2 finds it, those that it explains best beside the other rules."""
    assert model.scores is not None
    found = em.reading(model, lm2)
    lead = pd.DataFrame(model.scores - model.scores.mean(1, keepdims=True), model.stories.index, model.z.columns)
    lead = lead.where(model.z).loc[found.index].where(found)
    best = [(rule, story) for rule in lead for story in lead[rule].dropna().nlargest(count).index]
    examples = model.stories.loc[[story for _, story in best], ["learner", "kanji", "story"]]
    examples.insert(0, "rule", [rule for rule, _ in best])
    return examples


def _fit(model: Model, lm2: LM2) -> dict[str, float]:
    fit, elsewhere = pd.DataFrame(em.rule_fit(model, lm2)).mean()
    return {"fit": fit, "fit_elsewhere": elsewhere}


def by_iteration(models: list[Model], lm2: LM2) -> pd.DataFrame:
    """Means over the rules: their fit after each step, and how often their exemplars, and any story, follow them."""
    rows = [{"iteration": 0, "after": "first labels", **_fit(models[0], lm2)}]
    for last, model in zip(models, models[1:]):
        exemplars = [rewrite["exemplars"] for rewrite in model.kept.rewrites]
        stories = model.stories.loc[sorted({story for own in exemplars for story in own})]
        found = lm2.read(stories, last.texts).astype(float).reindex(stories.index)
        shown = {
            "exemplars_on_rule": np.mean([found.loc[own, k].mean() for k, own in enumerate(exemplars)]),
            "any_story_on_rule": em.reading(last, lm2).mean(axis=None),
            "distinct_exemplars": len(stories) / sum(map(len, exemplars)),
        }
        not_yet_rewritten = replace(last, passes=[replace(model.kept, texts=last.texts)], iteration=0)
        rows.append({"iteration": model.iteration, "after": "E-step", **_fit(not_yet_rewritten, lm2), **shown})
        rows.append({"iteration": model.iteration, "after": "rewriting", **_fit(model, lm2)})
    return pd.DataFrame(rows)
