"""Other seeds and other numbers of rules, on a smaller profile. Each has an SFT and an EM of its own size."""

import json
from itertools import combinations
from pathlib import Path

import pandas as pd

from kmem import em
from kmem.backends import catalogue
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.evaluation import metrics, scoreboard, writers
from kmem.output import render, tables
from kmem.params import Params
from kmem.run import settings
from kmem.support import store

SEEDS = (0, 1, 2)


def scores(p: Params, data: Data, states: dict[str, em.State]) -> pd.DataFrame:
    """SFT and each fitted model, with paired differences from SFT and from the one named EM."""
    rows = {"SFT": writers.greedy(p, writers.sft(p, data), data.held_out)}
    rows |= {name: writers.with_rules(p, data, state) for name, state in states.items()}
    measures, learners = metrics.measure(p, data, rows), data.held_out.learner
    pairs = [(name, other) for other in ("SFT", "EM") for name in states if name != other]
    return pd.concat([scoreboard.table(p, learners, measures), scoreboard.differences(p, learners, measures, pairs)])


def stability(rules: pd.DataFrame, choices: int) -> pd.DataFrame:
    """How many rules each two seeds share, beside what two random draws from `choices` rules would."""
    rows = [
        (method, a, b, len(set(x) & set(y)), len(x), len(x) * len(y) / choices)
        for method, own in rules.groupby("method", sort=False)
        for (a, x), (b, y) in combinations(own.groupby("seed").text, 2)
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "other_seed", "shared", "rules", "shared_by_chance"])


def write(profile: str, into: Path) -> None:
    settings.use(p := settings.parameters({"profile": profile}))
    data = splits.load(p)

    def save(name: str, table: pd.DataFrame) -> None:
        store.write(into / f"{name}.csv", render.csv(table, False))

    others = {f"K={K}": state for K, state in writers.other_K(p, data).items()}
    save("table_01", tables.split_sizes(data))
    store.write(into / "parameters.json", json.dumps(p.model_dump(exclude=settings.ASIDE | {"seed"}), indent=1))
    save("other_K", scores(p, data, {"EM": em.best(em.run(p, data)), **others}))
    for number, state in enumerate(others.values(), 12):
        save(f"table_{number}", tables.rules(state))

    seeded = {seed: p.model_copy(update={"seed": seed}) for seed in SEEDS}
    by_seed = {seed: scores(q, data, {"EM": em.best(em.run(q, data))}) for seed, q in seeded.items()}
    save("seeds", pd.concat(by_seed, names=["seed"]).reset_index("seed"))
    rules = {
        (method.name, seed): tables.rules(em.best(em.run(q, data, method)))
        for method in (em.PAPER, em.plus(p))
        for seed, q in seeded.items()
    }
    save("rules", learned := pd.concat(rules, names=["method", "seed"]).reset_index(["method", "seed"]))
    save("stability", stability(learned, len(catalogue.entries())))
