"""Do written stories follow their rules? Asked of a checker that takes no part in training or selection."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from kmem import em, lm1, prompts
from kmem.backends import catalogue, encoders, hub
from kmem.backends.chat import Chat
from kmem.beyond import selection
from kmem.corpus.splits import Data
from kmem.evaluation import intervals, scoreboard
from kmem.evaluation.metrics import ratio
from kmem.evaluation.writers import Systems
from kmem.params import Params


def follows(p: Params, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Whether the entailment model finds that each (story, rule) pair's story follows the rule."""
    known = catalogue.entries()
    claims = [(s, known[r]["hypothesis"] if r in known else f"The text follows this advice: {r}") for s, r in pairs]
    return encoders.entailment(hub.locate(p.checker), claims) > 0.5


def compliance(p: Params, data: Data, systems: Systems) -> pd.DataFrame:
    """Section 5.1: the mean share of its rules that a story follows. A chat LM2 checks, as in the paper."""
    measures, keyless = {}, p.lm2 == "catalogue"
    for name, system in systems.items():
        counts = system.asked.map(len).to_numpy()
        if keyless:
            found = follows(p, [(text, rule) for text, rules in zip(system.text, system.asked) for rule in rules])
            verdicts = [part.tolist() for part in np.split(found, counts.cumsum()[:-1])]
        else:
            verdicts = Chat.from_params(p).obeyed(data.held_out.assign(story=system.text), system.asked.tolist())
        measures[name] = {
            "entailed_compliance" if keyless else "compliance": ratio([np.mean(v) if v else np.nan for v in verdicts]),
            "share_checked": ratio([bool(v) for v in verdicts]),
            "rules_per_prompt": ratio(counts),
            "share_with_no_rule": ratio(counts == 0),
        }
    table = scoreboard.table(p, data.held_out.learner, measures)
    counted = table.row.map({name: int(m["share_checked"][:, 0].sum()) for name, m in measures.items()})
    checker = p.checker if keyless else p.lm2
    note = counted.map(lambda n: f"{n} stories checked by {checker}" if n else "no prompt had a rule")
    return table.assign(note=note.where(table.metric.str.endswith("compliance"), ""))


def steering_of(p: Params, data: Data, name: str, state: em.State, select: bool) -> pd.DataFrame:
    """How often each rule is followed when asked for alone, and when none is. Intervals resample kanji."""
    kanji = data.held_out.drop_duplicates("kanji").sample(frac=1, random_state=p.seed).head(p.steer_kanji)
    stories = pd.concat([kanji] * (len(state.rules) + 1))
    asked = [[rule] if rule else [] for rule, _ in product([*state.rules, ""], kanji.index)]
    if select:
        texts = selection.best(p, state.lm, stories, asked, data.library).text.tolist()
    else:
        texts = lm1.write(state.lm, prompts.for_stories(p, stories, asked), p.candidate_tokens)
    *guided, free = np.reshape(texts, (-1, len(kanji))).tolist()
    pairs = [(text, rule) for rule, own in zip(state.rules, guided) for text in (*own, *free)]
    found, rows = follows(p, pairs).reshape(len(state.rules), 2, -1), []
    for rule, (yes, no) in zip(["all rules", *state.rules], [found.mean(0), *found.astype(float)]):
        for metric, values in (("asked", yes), ("not_asked", no), ("steering", yes - no)):
            value = intervals.estimate(kanji.kanji.tolist(), ratio(values), None, p.resamples, p.seed)
            rows.append((f"{name}: {rule}", metric, *value, np.nan, f"on {len(kanji)} kanji, by {p.checker}"))
    return pd.DataFrame(rows, columns=intervals.COLUMNS)


def steering(p: Params, data: Data) -> pd.DataFrame:
    """`steering_of` EM and EM+, each decoded in its own way."""
    paper, plus = (em.best(em.run(p, data, method)) for method in (em.PAPER, em.plus(p)))
    return pd.concat([steering_of(p, data, "EM", paper, False), steering_of(p, data, "EM+", plus, True)])


def overlap(p: Params, data: Data) -> pd.DataFrame:
    """How far rules go to the same stories: Jaccard overlap of z's columns, and shared exemplars."""
    measures = {}
    for method in (em.PAPER, em.plus(p)):
        state = em.best(em.run(p, data, method))
        both = state.z.T.astype(float) @ state.z
        jaccard = both / np.maximum(1, both.diagonal() + both.diagonal()[:, None] - both)
        pairs = jaccard[np.triu_indices(len(both), 1)] if len(both) > 1 else np.zeros(1)
        exemplars = [n for rewrite in state.rewrites for n in rewrite["exemplars"]]
        measures[f"{method.name} rules"] = {
            "mean_overlap": pairs.mean(),
            "greatest_overlap": pairs.max(),
            "distinct_exemplars": len(set(exemplars)) / len(exemplars),
        }
    rows = [(row, metric, value) for row, own in measures.items() for metric, value in own.items()]
    table = pd.DataFrame(rows, columns=intervals.COLUMNS[:3]).reindex(columns=intervals.COLUMNS)
    return table.assign(note="describes the fitted model, so it has no interval")
