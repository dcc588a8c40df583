"""Other seeds and other numbers of rules, on a smaller profile. Each has an SFT and an EM of its own size."""

import json
from itertools import combinations
from pathlib import Path

import pandas as pd

from kmem.backends import catalogue
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.evaluation import writers
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.scorer import Scorer
from kmem.lm1 import LM1
from kmem.model import Model
from kmem.output import render, tables
from kmem.params import ASIDE, Params
from kmem.run import models, settings
from kmem.support import files

SEEDS = (0, 1, 2)


def scores(p: Params, machine: Machine, data: Data, fitted: dict[str, Model]) -> pd.DataFrame:
    """SFT and each fitted model, with paired differences from SFT and from the one named EM."""
    stories = data.held_out
    sft = writers.sft(LM1.from_params(p, machine), data, p.iterations)
    rows = {"SFT": writers.greedy(sft.lm1, stories)}
    rows |= {name: writers.cold_start(model, stories) for name, model in fitted.items()}
    measures = Scorer(p, machine, data.train).measure(stories, rows)
    board = Scoreboard(stories, p.resamples, p.seed)
    pairs = [(name, other) for other in ("SFT", "EM") for name in fitted if name != other]
    return pd.concat([board.table(measures), board.differences(measures, pairs)])


def stability(rules: pd.DataFrame, choices: int) -> pd.DataFrame:
    """How many rules each two seeds share, beside what two random draws from `choices` rules would."""
    rows = [
        (method, a, b, len(set(x) & set(y)), len(x), len(x) * len(y) / choices)
        for method, own in rules.groupby("method", sort=False)
        for (a, x), (b, y) in combinations(own.groupby("seed").text, 2)
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "other_seed", "shared", "rules", "shared_by_chance"])


def write(profile: str, into: Path) -> None:
    p = settings.with_corpus(settings.resolve(settings.read_profile(profile)))
    machine = Machine.from_params(p)
    data = splits.load(p, machine)

    def save(name: str, table: pd.DataFrame) -> None:
        files.write(into / f"{name}.csv", render.csv(table, False))

    save("table_01", tables.split_sizes(data))
    files.write(into / "parameters.json", json.dumps(p.model_dump(exclude=ASIDE | {"seed"}), indent=1))

    by_K = {"EM": models.fitted("EM", p, machine)}
    for number, K in enumerate(p.ablate_K, 12):
        other = p.model_copy(update={"K": K, "rules": (), "freeze_rules": False})
        by_K[f"K={K}"] = models.fitted("EM", other, machine)
        save(f"table_{number}", tables.rules(by_K[f"K={K}"]))
    save("other_K", scores(p, machine, data, by_K))

    by_seed = {}
    rules = {}
    for method in ("EM", "EM+"):
        for seed in SEEDS:
            seeded = p.model_copy(update={"seed": seed})
            model = models.fitted(method, seeded, machine)
            rules[method, seed] = tables.rules(model)
            if method == "EM":
                by_seed[seed] = scores(seeded, machine, data, {"EM": model})
    save("seeds", pd.concat(by_seed, names=["seed"]).reset_index("seed"))
    learned = pd.concat(rules, names=["method", "seed"]).reset_index(["method", "seed"])
    save("rules", learned)
    save("stability", stability(learned, len(catalogue.entries())))
