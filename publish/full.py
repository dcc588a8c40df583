"""The main run, less everything that quotes or names a learner."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from kmem import saving
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.evaluation import clustering, writers
from kmem.model import Model
from kmem.output import figures, render, tables
from kmem.run import folder, models, runner, settings
from kmem.support import files, keywords

# Only what is listed is copied, so a table that a notebook gains later cannot leak a story.
TABLES = ["filters", "table_01", "table_02", "table_03", "table_04", "rule_changes", "compliance"]
TABLES += ["seeds", "claims", "medians", "steering", "share", "rules_plus", "planted", "planted_rules"]
FIGURES = ["figure_01", "activity", "first_labels", "gains", "share", "bic", "figure_03"]
SUMMARY = ["EM", "ICL", "EM shuffled", "template", "retrieval", "SFT + selection", "EM+"]
QUOTE_WORDS = 8  # a run this long in common with any learner's story is a quotation
DRAWN = 4


def unnamed(model: Model, held_out: pd.DataFrame, into: Path) -> None:
    """Table 7 and Figures 2 and 4, with numbers in place of learners' names."""
    p = model.p
    h = model.traits.h.set_axis([f"learner {n + 1}" for n in range(len(model.traits.h))])
    clusters = {
        trait: clustering.cluster(model.lm1.machine.store, points, p.covariance, p.seed)
        for trait, points in {"h": h, "g": model.traits.g}.items()
    }
    heatmaps = figures.heatmaps(replace(model.traits, h=h), held_out, model.threshold)
    files.write(into / "table_07.csv", render.csv(tables.clusters(clusters), False))
    files.write(into / "figures/figure_02.png", figures.png(heatmaps))
    files.write(into / "figures/figure_04.png", figures.png(figures.pca(clusters["h"])))


def drawn(stories: pd.DataFrame, written: writers.Rows, real: pd.Series, seed: int) -> pd.DataFrame:
    """Each writer's story for a few random kanji. A kanji is passed over only if one of them quotes `real`."""
    known = keywords.phrases(real, QUOTE_WORDS)
    order = stories.drop_duplicates("kanji").sample(frac=1, random_state=seed)
    rows = []
    for draw, (n, story) in enumerate(order.iterrows(), 1):
        texts = [own.text[n] for own in written.values()]
        if known.isdisjoint(keywords.phrases(texts, QUOTE_WORDS)):
            for name, own in written.items():
                rows.append((draw, story.kanji, story.meaning, name, own.asked[n], own.text[n]))
    columns = ["draw", "kanji", "meaning", "writer", "rules", "model_written_story"]
    return pd.DataFrame(rows[: DRAWN * len(written)], columns=columns)


def with_every_difference(run: Path) -> pd.DataFrame:
    """A run's `beyond` table, with the paired differences of the paper's own rows and ablations."""
    parts = [pd.read_csv(run / f"tables/{name}.csv", converters={"note": str}) for name in ("beyond", "differences")]
    return pd.concat(parts)


def write(profile: str, into: Path) -> None:
    runner.run([profile], {})
    p = settings.with_corpus(settings.resolve(settings.read_profile(profile)))
    run = folder.of_run(p).path
    files.write(into / "run.json", (run / "run.json").read_bytes())
    for path in run.glob("tables/*.csv"):
        if path.stem in TABLES:
            files.write(into / path.name, path.read_bytes())
    for path in run.glob("figures/*.png"):
        if path.stem in FIGURES:
            files.write(into / "figures" / path.name, path.read_bytes())

    beyond = with_every_difference(run)
    files.write(into / "beyond.csv", render.csv(beyond, False))
    gains = pd.concat(beyond[beyond.row == f"{name} minus SFT"] for name in SUMMARY)
    files.write(into / "figures/summary.png", figures.png(figures.gains(gains, ["bertscore_f1", "rouge1", "loss"])))

    machine = Machine.from_params(p)
    stories = pd.read_parquet(run / "scores/held_out.parquet")
    model = saving.load(run / models.FOLDERS["EM"], machine, models.KINDS)
    unnamed(model, stories, into)

    every = pd.concat(map(pd.read_parquet, run.glob("scores/*written.parquet")))
    every["asked"] = every.asked.map(list)
    written = {name: every.loc[name] for name in ("EM", "EM+")}
    real = splits.read(p.corpus, machine.store).story
    files.write(into / "generated.csv", render.csv(drawn(stories, written, real, p.seed), False))
