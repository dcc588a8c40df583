"""What EM+ earns, on validation learners alone. These make the figures in docs/beyond.md."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from math import nan

import pandas as pd

from kmem import em, traits
from kmem.backends.machine import Machine
from kmem.beyond import claims, controls, personal, planted, plus, steering
from kmem.beyond.selection import Selector
from kmem.corpus import splits
from kmem.evaluation import metrics, writers
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.scorer import Scorer
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Pass
from kmem.params import Params
from kmem.run import settings

# The reference profile's training stories, with fewer stories to score.
SCALE = {"profile": "reference", "evaluate_on": "validation", "lm2": "catalogue", "judge": "none"}
PER_LEARNER = 15
OFF = {"plus_gain": False, "plus_reseed": 0.0, "plus_relabel": False, "plus_rule_dropout": 0.0}


def later(p: Params, machine: Machine) -> splits.Data:
    """The data, in which the only validation stories are those after a learner's first ten."""
    data = splits.load(p, machine)
    stories = personal.later_stories(data).sample(frac=1, random_state=0).groupby("learner").head(PER_LEARNER)
    print(f"{len(data.train)} training stories; {len(stories)} later ones by {stories.learner.nunique()} learners")
    return replace(data, validation=stories.sort_index(), held_out=stories.sort_index())


def judged(p: Params, machine: Machine) -> Iterator[pd.DataFrame]:
    """The claims about decoding, personalisation and steering."""
    data = later(p, machine)
    stories = data.held_out
    lm1, lm2 = LM1.from_params(p, machine), LM2.from_params(p, machine)
    model = plus.fit(p, data, lm1, lm2)
    sft = writers.sft(lm1, data, p.iterations).lm1
    selector = Selector(p, lm2, data.train)
    rows = {
        "SFT": writers.greedy(sft, stories),
        "template": controls.template(stories),
        "retrieval": controls.retrieval(selector, machine, stories),
        "SFT + selection": controls.selected(selector, sft, stories, [[]] * len(stories)),
        "EM+": controls.selected(selector, model.lm1, stories, model.cold_start(stories)),
    }
    scorer = Scorer(p, machine, data.train)
    board = Scoreboard(stories, p.resamples, p.seed)
    measures = scorer.measure(stories, rows)
    found = [
        board.table(measures),
        board.differences(measures, [("EM+", row) for row in rows if row != "EM+"]),
        personal.curve(model, selector, scorer, data, rows),
        steering.steering(model, stories, selector),
    ]
    yield from found
    yield claims.judge(pd.concat(found))
    unguided = replace(selector, p=p.model_copy(update={"guidance": 0.0}))
    yield steering.steering(replace(model, name="EM+ unguided"), stories, unguided)


def priors(p: Params, machine: Machine) -> Iterator[pd.DataFrame]:
    """What ten stories tell of the rules in a learner's later ones, with each option off in turn."""
    data = later(p, machine)
    stories = data.held_out
    lm1, lm2 = LM1.from_params(p, machine), LM2.from_params(p, machine)
    changes = {"EM+": {}, "plus_pool off": {"plus_pool": 1}, "plus_fitted_prior off": {"plus_fitted_prior": False}}
    measures = {}
    for name, change in changes.items():
        changed = p.model_copy(update=change)
        rules = plus.first_rules(changed, data.train, lm2)
        z = lm2.label(data.train, rules, p.rules_per_story)
        fitted = traits.fit(data.train, z, None if changed.plus_fitted_prior else p.l2)
        # Only the rules and traits are read, so LM1 is not tuned.
        model = replace(em.untuned(changed, data, lm1, lm2), traits=fitted, passes=[Pass(rules, z, nan)], iteration=0)
        followed = lm2.label(stories, rules, p.rules_per_story)
        cold = personal.rule_nats(followed, personal.chances(model, lm2, data.history, stories, 0))
        known = personal.rule_nats(followed, personal.chances(model, lm2, data.history, stories, splits.HISTORY))
        measures[name] = {"nats_a_story": metrics.ratio(known), "nats_saved": metrics.ratio(cold - known)}
    yield Scoreboard(stories, p.resamples, p.seed).table(measures)


def options(p: Params, machine: Machine) -> Iterator[pd.DataFrame]:
    """The search for planted styles, with each option off in turn."""
    for name, change in {"EM+": {}, **{f"{name} off": {name: off} for name, off in OFF.items()}}.items():
        table = planted.search(p.model_copy(update=change), machine)[0]
        yield table[table.row == "planted: EM+"].assign(row=name) if change else table


def main() -> None:
    studies = {"claims": (judged, SCALE), "priors": (priors, SCALE), "options": (options, {"seed": 1})}
    parser = argparse.ArgumentParser("python -m benchmarks.validation", description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter")
    args = parser.parse_args()
    study, values = studies[args.study]
    p = settings.with_corpus(settings.resolve(values | dict(args.p) | {"evaluate_on": "validation"}))
    for table in study(p, Machine.from_params(p)):
        print(table.drop(columns=["published", "note"], errors="ignore").round(4).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
