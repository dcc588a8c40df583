"""The main run, less everything that quotes or names a learner."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from kmem import em
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.evaluation import clustering, writers
from kmem.output import figures, render, tables
from kmem.params import Params
from kmem.run import runner, settings
from kmem.support import keywords, store

# Only what is listed is copied, so a table that a notebook gains later cannot leak a story.
TABLES = ["filters", "table_01", "table_02", "table_03", "table_04", "rule_changes", "compliance"]
TABLES += ["beyond", "claims", "rules_plus", "planted_rules"]
FIGURES = ["figure_01", "activity", "first_labels", "losses", "gains", "personalisation", "bic", "figure_03"]
SUMMARY = ["EM", "ICL", "EM shuffled", "template", "retrieval", "SFT + selection", "EM+"]
QUOTE_WORDS = 8  # a run this long in common with any learner's story is a quotation
DRAWN = 4


def unnamed(p: Params, data: Data, into: Path) -> None:
    """Table 7 and Figures 2 and 4, with numbers in place of learners' names."""
    state = em.best(em.run(p, data))
    h = state.traits.h.set_axis([f"learner {n + 1}" for n in range(len(state.traits.h))])
    clusters = {"h": clustering.cluster(p, h), "g": clustering.cluster(p, state.traits.g)}
    heatmaps = figures.heatmaps(replace(state.traits, h=h), data.held_out, state.threshold)
    store.write(into / "table_07.csv", render.csv(tables.clusters(clusters), False))
    store.write(into / "figures/figure_02.png", figures.png(heatmaps))
    store.write(into / "figures/figure_04.png", figures.png(figures.pca(clusters["h"])))


def drawn(stories: pd.DataFrame, written: writers.Systems, real: pd.Series, seed: int) -> pd.DataFrame:
    """Each writer's story for a few random kanji. A kanji is passed over only if one of them quotes `real`."""
    known, order = keywords.phrases(real, QUOTE_WORDS), stories.drop_duplicates("kanji").sample(frac=1, random_state=seed)
    rows = [
        (draw, story.kanji, story.meaning, name, own.asked[n], own.text[n])
        for draw, (n, story) in enumerate(order.iterrows(), 1)
        if known.isdisjoint(keywords.phrases([own.text[n] for own in written.values()], QUOTE_WORDS))
        for name, own in written.items()
    ]
    columns = ["draw", "kanji", "meaning", "writer", "rules", "model_written_story"]
    return pd.DataFrame(rows[: DRAWN * len(written)], columns=columns)


def write(profile: str, into: Path) -> None:
    runner.run([profile], {})
    p = settings.parameters({"profile": profile})
    run, data = settings.folder(p), splits.load(p)
    store.write(into / "run.json", (run / "run.json").read_bytes())
    for name in TABLES:
        store.write(into / f"{name}.csv", (run / f"tables/{name}.csv").read_bytes())
    for path in run.glob("figures/*.png"):
        if path.stem in FIGURES:
            store.write(into / "figures" / path.name, path.read_bytes())
    unnamed(p, data, into)

    written = {"EM": writers.paper(p, data)["EM"], "EM+": writers.controls(p, data)["EM+"]}
    store.write(into / "generated.csv", render.csv(drawn(data.held_out, written, splits.read(p).story, p.seed), False))
    beyond = pd.read_csv(into / "beyond.csv")
    gains = pd.concat(beyond[beyond.row == f"{name} minus SFT"] for name in SUMMARY)
    store.write(into / "figures/summary.png", figures.png(figures.gains(gains, ["bertscore_f1", "rouge1", "loss"])))
