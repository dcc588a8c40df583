"""`kmem score` and `kmem compare`."""

import re
from argparse import Namespace

import pandas as pd

from kmem.output import figures, render
from kmem.params import project
from kmem.run import scores
from kmem.run.notebooks import SAMPLE_MARK
from kmem.run.results import Folder
from kmem.support import store

PLOTTED = ["bertscore_f1", "rouge1", "style_similarity", "loss"]


def _print(table: pd.DataFrame, columns: list[str]) -> None:
    cells = [
        f"{row.value:.3f}" if pd.isna(row.low) else f"{row.value:.3f} ({row.low:.3f} to {row.high:.3f})"
        for row in table.itertuples()
    ]
    shown = table.assign(cell=cells).dropna(subset="value")
    print(shown.pivot_table("cell", columns[:-1], columns[-1], aggfunc="first", sort=False).fillna("").to_string())
    for note in table.note[table.note != ""].unique():
        print(f"Note: {note}.")


def _save(name: str, table: pd.DataFrame, title: str, more: dict[str, bytes]) -> None:
    folder = Folder(project() / "runs/comparisons" / re.sub(r"[^\w.-]+", "_", name)[:150], store.digest(table))
    folder.claim()
    folder.write("table.csv", render.csv(table, credit=False))
    folder.write("table.tex", render.tex(table, title, "comparison", credit=False))
    for file, content in more.items():
        folder.write(file, content)
    print(f"Saved in {folder.path}")


def score(args: Namespace) -> None:
    table = scores.score(args.predictions, args.run, **dict(args.p))
    _print(table, ["metric", "row"])
    _save(f"{args.predictions.stem}_on_{args.run.resolve().name}", table, "Writing for new learners", {})


def compare(args: Namespace) -> None:
    table = scores.compare(args.runs)
    _print(table[table.metric.isin(PLOTTED)], ["row", "metric", "run"])
    plot = figures.comparison(table[~table.row.str.contains("^ZS| minus ")], PLOTTED)
    if table.note.str.contains(SAMPLE_MARK).any():
        plot.figure.supxlabel(SAMPLE_MARK, fontsize=9, color="#a33")
    pictures = {"figure.png": figures.png(plot), "figure.pdf": figures.pdf(plot)}
    _save("_vs_".join(table.run.unique()), table, "Runs compared", pictures)
