"""What EM+ earns, on validation learners alone. These make the figures in docs/beyond.md."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from kmem import em, lm2, traits
from kmem.beyond import claims, personal, planted
from kmem.corpus import splits
from kmem.evaluation import compliance, metrics, scoreboard, writers
from kmem.params import Params
from kmem.run import settings

# The reference profile's training stories, with fewer passes and fewer stories to score.
SCALE = {"profile": "reference", "evaluate_on": "validation", "iterations": 1}
PER_LEARNER = 15
OFF = {"plus_gain": False, "plus_reseed": 0.0, "plus_relabel": False, "plus_rule_dropout": 0.0}


def later(p: Params) -> splits.Data:
    """The data, in which the only validation stories are those after a learner's first ten."""
    data = splits.load(p)
    stories = personal.later_stories(data).sample(frac=1, random_state=0).groupby("learner").head(PER_LEARNER)
    print(f"{len(data.train)} training stories; {len(stories)} later ones by {stories.learner.nunique()} learners")
    return replace(data, validation=stories.sort_index(), held_out=stories.sort_index())


def judged(p: Params) -> Iterator[pd.DataFrame]:
    """The claims about decoding, personalisation and steering."""
    data = later(p)
    stories, plus, sft = data.held_out, em.best(em.run(p, data, em.plus(p))), writers.sft(p, data)
    rows = {
        "SFT": writers.greedy(p, sft, stories),
        "template": writers.template(stories),
        "retrieval": writers.retrieval(p, data),
        "SFT + selection": writers.selected(p, sft, stories, [[]] * len(stories), data.library),
        "EM+": writers.selected(p, plus.lm, stories, plus.cold_start(stories), data.library),
    }
    measures, pairs = metrics.measure(p, data, rows), [("EM+", row) for row in rows if row != "EM+"]
    yield (scores := scoreboard.table(p, stories.learner, measures))
    yield (gains := scoreboard.differences(p, stories.learner, measures, pairs))
    yield (known := personal.curve(p, data, rows))
    yield (steering := compliance.steering_of(p, data, "EM+", plus, True))
    yield claims.judge(pd.concat([scores, gains, known, steering]))
    yield compliance.steering_of(p.model_copy(update={"guidance": 0.0}), data, "EM+ unguided", plus, True)


def priors(p: Params) -> Iterator[pd.DataFrame]:
    """What ten stories tell of the rules in a learner's later ones, with each option off in turn."""
    data = later(p)
    stories, measures = data.held_out, {}
    for name, change in {
        "EM+": {},
        "plus_pool off": {"pool": 1},
        "plus_fitted_prior off": {"fitted_prior": False},
    }.items():
        method = replace(em.plus(p), **change)
        rules = em.first_rules(p, data.train, method)
        fitted = traits.fit(data.train, lm2.label(p, data.train, rules), None if method.fitted_prior else p.l2)
        cold, known = (
            personal.rule_nats(
                lm2.label(p, stories, rules), personal.chances(p, rules, fitted, data.history, stories, n)
            )
            for n in (0, splits.HISTORY)
        )
        measures[name] = {"nats_a_story": metrics.ratio(known), "nats_saved": metrics.ratio(cold - known)}
    yield scoreboard.table(p, stories.learner, measures)


def options(p: Params) -> Iterator[pd.DataFrame]:
    """The search for planted styles, with each option off in turn."""
    for name, change in {"EM+": {}, **{f"{name} off": {name: off} for name, off in OFF.items()}}.items():
        table = planted.search(p.model_copy(update=change))[0]
        yield table[table.row == "planted: EM+"].assign(row=name) if change else table


def main() -> None:
    studies = {"claims": (judged, SCALE), "priors": (priors, SCALE), "options": (options, {"seed": 1})}
    parser = argparse.ArgumentParser("python -m benchmarks.validation", description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter")
    args = parser.parse_args()
    study, values = studies[args.study]
    settings.use(p := settings.parameters(values | dict(args.p) | {"evaluate_on": "validation"}))
    for table in study(p):
        print(table.drop(columns=["published", "note"], errors="ignore").round(4).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
