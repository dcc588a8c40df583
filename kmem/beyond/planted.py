"""Does EM find rules? The sample's styles were planted, so hide half of them and see what comes back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from kmem import em
from kmem.backends import catalogue
from kmem.backends.machine import Machine
from kmem.beyond import plus
from kmem.corpus import splits
from kmem.evaluation import intervals
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Model
from kmem.params import Params

NOTE = "on the model-written sample, with four styles given and four hidden, all of which the labeller knows"


def setting(p: Params, machine: Machine) -> tuple[Params, splits.Data, pd.DataFrame]:
    """The sample with the catalogue as LM2, and which planted style each of its stories has."""
    fixed = {"corpus": "sample", "moderation": "none", "lm2": "catalogue", "evaluate_on": "validation"}
    scale = {"block_learners": 0, "subsample": 1.0, "min_stories": 5, "train_stories": p.planted_stories}
    method = {"subject": "kanji", "freeze_rules": False}
    p = p.model_copy(update=fixed | scale | method)
    truth = pd.read_csv(splits.SAMPLE, usecols=["styles"]).styles.str.get_dummies(";").astype(bool)
    rule = {entry["id"]: text for text, entry in catalogue.entries().items()}
    data = splits.load(p, machine)
    few = data.validation.sample(frac=1, random_state=0).head(p.planted_stories // 3).sort_index()
    return p, replace(data, validation=few), truth.rename(columns=rule)


Statistic = Callable[[np.ndarray], np.ndarray]  # from (draws, stories) weights to (draws,) scores


def _auc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the ROC curve, for each weighting of the stories."""
    wins = (np.sign(scores[truth, None] - scores[~truth]) + 1) / 2
    yes, no = weights[:, truth], weights[:, ~truth]
    with np.errstate(invalid="ignore"):
        return ((yes @ wins) * no).sum(1) / (yes.sum(1) * no.sum(1))


def search(p: Params, machine: Machine) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores for EM, EM+ and the classifier alone, and the rules that each method began and ended with.

    AUC is on validation learners, and is the mean over all planted styles. A style with no rule scores 0.5.
    """
    p, data, truth = setting(p, machine)
    lm1 = LM1.from_params(p, machine)
    labeller = catalogue.Catalogue(machine, p.checker, offers_all=True)
    lm2 = LM2(labeller, machine.store)
    rng = np.random.default_rng(p.seed)
    styles = list(truth.columns)
    hidden = list(rng.choice(styles, len(styles) // 2, replace=False))
    decoys = rng.choice([rule for rule in catalogue.entries() if rule not in styles], len(hidden), replace=False)
    first = [str(rule) for rule in (*(s for s in styles if s not in hidden), *decoys)]
    stories = data.validation

    def auc(rules: list[str], scores: np.ndarray) -> Statistic:
        columns = pd.DataFrame(scores, columns=rules).reindex(columns=styles, fill_value=0)
        sides = [(truth[style][stories.index].to_numpy(), columns[style].to_numpy()) for style in styles]
        return lambda weights: pd.DataFrame([_auc(*side, weights) for side in sides]).mean().to_numpy()

    def auc_of(model: Model, e_step: Callable[[Model, pd.DataFrame], np.ndarray]) -> Statistic:
        scores = e_step(model, stories)
        return auc(model.texts, scores - scores.mean(1, keepdims=True))  # rules compete within a story

    def minus(after: Statistic, before: Statistic) -> Statistic:
        return lambda weights: after(weights) - before(weights)

    def estimate(statistic: Statistic) -> intervals.Estimate:
        return intervals.of_statistic(stories.learner.tolist(), statistic, p.resamples, p.seed)

    rows = []
    rules = {"at the start": first}
    for method in (em, plus):
        start = method.initialise(p.model_copy(update={"K": len(first)}), data, lm1, lm2, first)
        last = em.best(method.iterate(start, data, lm2), lm2)
        name = f"planted: {last.name}"
        before, after = auc_of(start, method.e_step), auc_of(last, method.e_step)
        rules[f"after {last.name}"] = last.texts
        for metric, group in (("hidden_found", hidden), ("given_kept", first[: -len(hidden)])):
            rows.append((name, metric, np.isin(group, last.texts).mean(), np.nan, np.nan))
        for metric, values in (("auc_before", before), ("auc_after", after), ("auc_gain", minus(after, before))):
            rows.append((name, metric, *estimate(values)))
    for metric, known in (("auc_before", first), ("auc_after", styles)):
        values = auc(known, labeller.logits(stories.story.tolist(), known))
        rows.append(("planted: classifier alone", metric, *estimate(values)))
    table = pd.DataFrame(rows, columns=intervals.COLUMNS[:5]).assign(published=np.nan, note=NOTE)
    marks = dict.fromkeys(styles, " (given)") | dict.fromkeys(hidden, " (hidden)")
    return table, pd.DataFrame(rules).map(lambda rule: rule + marks.get(rule, ""))
