"""A table as HTML, CSV and LaTeX. In each, what people wrote stays text."""

import re
from html import escape
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from kmem.corpus import koohii
from kmem.output import layout
from kmem.output.latex import tex
from kmem.output.layout import text
from kmem.output.names import printed

__all__ = ["csv", "html", "inert", "tex", "text"]

LINKS = {"learner": koohii.author_url, "kanji": koohii.kanji_url}


def inert(value: Any) -> str:
    """Escaped HTML, in which a notebook finds no formula either."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text(value)))


def _score(score: Any) -> str:
    cell = "<i>not run</i>" if pd.isna(score.value) else f"<b>{layout.score_text(score)}</b>"
    if pd.notna(score.low):
        cell += f"<small>{score.low:.3f} to {score.high:.3f}</small>"
    if pd.notna(score.published):
        cell += f'<small class="paper">paper {score.published:g}</small>'
    return cell


def _kind(column: pd.Series) -> str:
    """The column's class in tables.css."""
    if is_numeric_dtype(column):
        return "number"
    if column.name == "prompt":
        return "prompt"
    return "long" if any(len(text(value)) > 40 for value in column) else "words"


def _styled(kind: str, heading: str, cells: Any) -> pd.Series:
    return pd.Series(
        [f'<div class="{kind}">{cell}</div>' for cell in cells], name=f'<div class="{kind}">{heading}</div>'
    )


def _score_columns(scores: pd.DataFrame) -> list[pd.Series]:
    grid = layout.grid(scores, [_score(score) for score in scores.itertuples()])
    if len(grid) <= len(grid.columns):  # a page scrolls down more easily than across
        grid = grid.T
    labels = _styled("label", "", map(inert, grid.index))
    return [labels, *(_styled("number", inert(name), cells) for name, cells in grid.items())]


def _plain_columns(table: pd.DataFrame, credit: bool) -> list[pd.Series]:
    columns = []
    for name, values in layout.with_printed_metrics(table).drop(columns="note", errors="ignore").items():
        cells = [inert(value) for value in values]
        if credit and name in LINKS and values.dtype == "str":
            cells = [f'<a href="{LINKS[name](value)}">{cell}</a>' for value, cell in zip(values, cells)]
        columns.append(_styled(_kind(values), inert(printed(name)), cells))
    return columns


def html(table: pd.DataFrame, credit: bool) -> str:
    """With `credit`, learners and kanji are linked to Koohii."""
    columns = _score_columns(table) if layout.holds_scores(table) else _plain_columns(table, credit)
    body = pd.concat(columns, axis=1).style.hide(axis="index").to_html(exclude_styles=True)
    foot = "".join(f'<p class="note">{inert(note)}</p>' for note in layout.notes(table, credit))
    return f'<div class="scroll">{body}</div>{foot}'


def _no_formula(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", text(value))


def csv(table: pd.DataFrame, credit: bool) -> str:
    """With `credit`, a table that names learners gains their addresses on Koohii, and its kanji's."""
    table = table.copy()
    if credit and "learner" in table:
        for column, link in LINKS.items():
            if column in table and table[column].dtype == "str":
                table[f"{column}_url"] = table[column].map(link)
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map(_no_formula)
    return table.rename(columns=_no_formula).to_csv(index=False, float_format="%.6g", lineterminator="\n")
