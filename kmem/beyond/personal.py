"""What a learner's earlier stories tell about their next one: read whole, or through the rules that they follow."""

from heapq import nlargest
from operator import itemgetter

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from kmem import prompts
from kmem.beyond import history
from kmem.beyond.history import KNOWN, Known
from kmem.beyond.selection import Selector
from kmem.evaluation.metrics import ratio
from kmem.evaluation.scoreboard import Scoreboard
from kmem.lm2 import LM2
from kmem.model import Model


def labels(model: Model, lm2: LM2, stories: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(lm2.label(stories, model.texts, model.p.rules_per_story), stories.index)


def chances(model: Model, stories: pd.DataFrame, known: Known, z: pd.DataFrame) -> np.ndarray:
    """(stories, rules) probabilities, from the kanji's g and an h that is estimated from the known stories' `z`."""
    h = [model.traits.of_learner(own.kanji, z.loc[own.index].to_numpy())[0] for own in known]
    return expit(np.array(h) + model.traits.of_kanji(stories.kanji))


def likeliest_sets(rules: list[str], chance: np.ndarray, count: int) -> list[tuple[list[str], float]]:
    """The likeliest sets of rules with their probabilities, when each rule is on with its own chance."""
    sets: list[tuple[list[str], float]] = [([], 1.0)]
    for rule, on in zip(rules, chance):
        without = [(some, weight * (1 - on)) for some, weight in sets]
        with_it = [([*some, rule], weight * on) for some, weight in sets]
        sets = nlargest(count, without + with_it, key=itemgetter(1))
    return sets


def likelihood(model: Model, stories: pd.DataFrame, chance: np.ndarray) -> dict[str, np.ndarray]:
    """Each story's loss under the whole model: a mixture over the sets of rules that it was likeliest to follow."""
    pairs = [pair for row in chance for pair in likeliest_sets(model.texts, row, model.p.rule_sets)]
    count = len(pairs) // len(stories)
    repeated = stories.iloc[np.repeat(np.arange(len(stories)), count)]
    sums, tokens = model.lm1.score(repeated, [rules for rules, _ in pairs], "Held-out loss")
    weights = np.reshape([weight for _, weight in pairs], (-1, count))
    mixed = logsumexp(sums.reshape(-1, count), 1, b=weights / weights.sum(1, keepdims=True))
    return {"nats": -mixed, "tokens": tokens[::count]}


def rule_nats(z: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """How surprising it is that each story follows the rules that it does."""
    return -np.log(np.where(z, chance, 1 - chance)).sum(1)


def written(model: Model, selector: Selector, stories: pd.DataFrame, known: Known, z: pd.DataFrame) -> pd.DataFrame:
    """EM+'s stories, in a table as in `writers`. The known stories reach its rules, its prompt and its selection."""
    chance = chances(model, stories, known, z)
    asked = prompts.chosen(model.texts, chance > model.threshold)
    shown = history.shown(stories, known, model.p.plus_history)
    return selector.best(model.lm1, shown, asked).assign(asked=asked, **likelihood(model, shown, chance))


def share(model: Model, stories: pd.DataFrame, known: Known, z: pd.DataFrame) -> pd.DataFrame:
    """The nats a story that knowing the latest few saves, and the share of them that comes through the rules alone.

    `by_stories` has them in the prompt too. `by_rules` has only the h that they imply. `by_labels` leaves LM1 out:
    it is what that h saves in saying which rules the story follows, and so what a perfect writer would gain from it.
    """
    nats = {}
    for count in KNOWN:
        latest = [own.tail(count) for own in known]
        chance = chances(model, stories, latest, z)
        nats[count] = {
            "by_stories": likelihood(model, history.shown(stories, latest, model.p.plus_history), chance)["nats"],
            "by_rules": likelihood(model, stories, chance)["nats"],
            "by_labels": rule_nats(z.loc[stories.index].to_numpy(), chance),
        }
    measures = {}
    for count in KNOWN[1:]:
        saved = {way: nats[0][way] - values for way, values in nats[count].items()}
        own = {f"saved_{way}": ratio(values) for way, values in saved.items()}
        own |= {f"share_{way}": ratio(saved[way], saved["by_stories"]) for way in ("by_rules", "by_labels")}
        measures[f"knowing {count}"] = own
    return Scoreboard(stories, model.p.resamples, model.p.seed).table(measures)
