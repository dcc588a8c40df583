"""Learning a new learner's h from their first few stories, and writing their later ones with it."""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from kmem import em, lm2, prompts
from kmem.corpus.splits import HISTORY, Data
from kmem.evaluation import metrics, scoreboard, writers
from kmem.evaluation.writers import Systems
from kmem.params import Params
from kmem.traits import Traits

KNOWN = (0, 1, 3, HISTORY)
BESIDE = ("SFT + selection", "ICL")
SHOWN = ["loss", "mixture_loss", "rule_loss", "style_similarity", "luar_mud", "bertscore_f1", "keyword_coverage"]


def name(known: int) -> str:
    return f"EM+ knowing {known}"


def later_stories(data: Data) -> pd.DataFrame:
    """Held-out stories that come after their learner's first ten."""
    known = data.history.learner.value_counts().reindex(data.held_out.learner).to_numpy()
    return data.held_out[(known == HISTORY) & ~data.held_out.index.isin(data.history.index)]


def chances(
    p: Params, rules: list[str], traits: Traits, history: pd.DataFrame, stories: pd.DataFrame, known: int
) -> np.ndarray:
    """(stories, rules) probabilities, from g and from each learner's first `known` stories alone."""
    z = lm2.label(p, history, rules)
    own = {learner: rows[:known] for learner, rows in history.groupby("learner").indices.items()}
    h = {learner: traits.of_learner(history.kanji.iloc[rows], z[rows])[0] for learner, rows in own.items()}
    return expit(np.stack([h[learner] for learner in stories.learner]) + traits.of_kanji(stories.kanji))


def mixture_nats(sums: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """A story's loss when each rule in turn, and then none, is weighted by its chance."""
    none = (1 - chance).prod(1, keepdims=True)
    return -logsumexp(sums, 1, b=np.hstack([chance / chance.sum(1, keepdims=True) * (1 - none), none]))


def rule_nats(z: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """How surprising it is that each story follows the rules that it does."""
    return -np.log(np.where(z, chance, 1 - chance)).sum(1)


def curve(p: Params, data: Data, rows: Systems) -> pd.DataFrame:
    """Scores on the later stories for each number of known ones. `rows` has EM+, and any of BESIDE."""
    stories, state = later_stories(data), em.best(em.run(p, data, em.plus(p)))
    if stories.empty:
        return scoreboard.table(p, [], {})
    chance = {known: chances(p, state.rules, state.traits, data.history, stories, known) for known in KNOWN}
    asked = {known: prompts.chosen(state.rules, c > state.threshold) for known, c in chance.items()}

    # Only prompts that differ from the cold start's need new stories.
    written = pd.concat({known: rows["EM+"].loc[stories.index] for known in KNOWN})
    wanted = pd.Series([rules for known in KNOWN for rules in asked[known]], written.index)
    new = wanted[[a != b for a, b in zip(wanted, written.asked)]]
    if len(new):
        again = stories.loc[new.index.get_level_values(1)].set_axis(new.index)
        fresh = writers.selected(p, state.lm, again, new.tolist(), data.library)
        written = pd.concat([written.drop(new.index), fresh]).loc[written.index]

    compared = {name(known): written.loc[known] for known in KNOWN}
    beside = {f"{row}, later stories": rows[row].loc[stories.index] for row in BESIDE if row in rows}
    measures, z = metrics.measure(p, data, compared | beside, stories), lm2.label(p, stories, state.rules)
    sums, tokens = em.rule_scores(p, state.lm, stories, [*state.rules, ""])
    for known in KNOWN:
        measures[name(known)]["mixture_loss"] = metrics.ratio(mixture_nats(sums, chance[known]), tokens)
        measures[name(known)]["rule_loss"] = metrics.ratio(rule_nats(z, chance[known]), tokens)
    measures = {row: {metric: m[metric] for metric in SHOWN if metric in m} for row, m in measures.items()}
    pairs = [(name(HISTORY), other) for other in (name(0), *beside)]
    parts = (
        scoreboard.table(p, stories.learner, measures),
        scoreboard.differences(p, stories.learner, measures, pairs),
    )
    return pd.concat(parts, ignore_index=True).assign(note=f"on {len(stories)} later stories")
