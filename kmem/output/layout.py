"""What a table's HTML and LaTeX have in common: its cells as text, its notes, and scores as a grid."""

from typing import Any

import numpy as np
import pandas as pd

from kmem.corpus import koohii
from kmem.evaluation import intervals
from kmem.output.names import printed


def text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "; ".join(map(str, value))
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def holds_scores(table: pd.DataFrame) -> bool:
    """Columns before the usual ones, such as `run`, are part of a row's name."""
    return list(table.columns[-len(intervals.COLUMNS) :]) == intervals.COLUMNS


def score_text(score: Any) -> str:
    return f"{score.value:.0f}" if score.metric == "stories" else text(score.value)


def with_printed_metrics(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{column: table[column].map(printed) for column in ("metric", "measure") if column in table})


def notes(table: pd.DataFrame, credit: bool) -> list[str]:
    """What goes below the table. A note that only some scores have says which."""
    found = []
    if "note" in table:
        for note, own in with_printed_metrics(table)[table.note != ""].groupby("note", sort=False):
            if len(own) < len(table) and holds_scores(table):
                where = min(", ".join(own.row.unique()), ", ".join(own.metric.unique()), key=len)
                found.append(f"{where}: {note}")
            else:
                found.append(str(note))
    if credit and "story" in table:
        found.append(koohii.CREDIT)
    return found


def grid(scores: pd.DataFrame, cells: list[str]) -> pd.DataFrame:
    """A cell for each score, with writers as the index and printed metrics as the columns, in the order given."""
    naming = scores.loc[:, :"row"]  # type: ignore[misc]
    writers = [": ".join(map(text, parts)) for parts in naming.itertuples(index=False)]
    long = pd.DataFrame({"writer": writers, "metric": [printed(metric) for metric in scores.metric], "cell": cells})
    wide = long.pivot(index="writer", columns="metric", values="cell")
    return wide.reindex(index=long.writer.unique(), columns=long.metric.unique()).fillna("").rename_axis(columns=None)
