"""Learning a new learner's h from their first few stories, and writing their later ones with it."""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from kmem import prompts
from kmem.beyond import controls
from kmem.beyond.selection import Selector
from kmem.corpus.splits import HISTORY, Data
from kmem.evaluation import metrics
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.scorer import Scorer
from kmem.evaluation.writers import Rows
from kmem.lm2 import LM2
from kmem.model import Model

KNOWN = (0, 1, 3, HISTORY)
BESIDE = ("SFT + selection", "ICL")
SHOWN = ["loss", "mixture_loss", "rule_loss", "style_similarity", "luar_mud", "bertscore_f1", "keyword_coverage"]


def name(known: int) -> str:
    return f"EM+ knowing {known}"


def later_stories(data: Data) -> pd.DataFrame:
    """Held-out stories that come after their learner's first ten."""
    known = data.history.learner.value_counts().reindex(data.held_out.learner).to_numpy()
    return data.held_out[(known == HISTORY) & ~data.held_out.index.isin(data.history.index)]


def chances(model: Model, lm2: LM2, history: pd.DataFrame, stories: pd.DataFrame, known: int) -> np.ndarray:
    """(stories, rules) probabilities, from g and from each learner's first `known` stories alone."""
    traits = model.traits
    z = lm2.label(history, model.texts, model.p.rules_per_story)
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


def curve(model: Model, selector: Selector, scorer: Scorer, data: Data, rows: Rows) -> pd.DataFrame:
    """Scores on the later stories for each number of known ones. `rows` has EM+, and any of BESIDE."""
    stories = later_stories(data)
    board = Scoreboard(stories, model.p.resamples, model.p.seed)
    if stories.empty:
        return board.table({})
    chance = {known: chances(model, selector.lm2, data.history, stories, known) for known in KNOWN}
    asked = {known: prompts.chosen(model.texts, chance[known] > model.threshold) for known in KNOWN}

    # Only prompts that differ from the cold start's need new stories.
    written = pd.concat({known: rows["EM+"].loc[stories.index] for known in KNOWN})
    wanted = pd.Series([rules for known in KNOWN for rules in asked[known]], written.index)
    new = wanted[[a != b for a, b in zip(wanted, written.asked)]]
    if len(new):
        again = stories.loc[new.index.get_level_values(1)].set_axis(new.index)
        fresh = controls.selected(selector, model.lm1, again, new.tolist())
        written = pd.concat([written.drop(new.index), fresh]).loc[written.index]

    compared = {name(known): written.loc[known] for known in KNOWN}
    beside = {f"{row}, later stories": rows[row].loc[stories.index] for row in BESIDE if row in rows}
    measures = scorer.measure(stories, compared | beside)
    z = selector.lm2.label(stories, model.texts, model.p.rules_per_story)
    sums, tokens = model.lm1.score_rules(stories, [*model.texts, ""])
    for known in KNOWN:
        measures[name(known)]["mixture_loss"] = metrics.ratio(mixture_nats(sums, chance[known]), tokens)
        measures[name(known)]["rule_loss"] = metrics.ratio(rule_nats(z, chance[known]), tokens)
    measures = {row: {metric: m[metric] for metric in SHOWN if metric in m} for row, m in measures.items()}
    pairs = [(name(HISTORY), other) for other in (name(0), *beside)]
    parts = [board.table(measures), board.differences(measures, pairs)]
    return pd.concat(parts, ignore_index=True).assign(note=f"on {len(stories)} later stories")
