"""A table as HTML, CSV and LaTeX. In each, what people wrote stays text."""

import re
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from kmem.corpus import koohii
from kmem.evaluation import intervals

LINKS = {"learner": koohii.author_url, "kanji": koohii.kanji_url}
_TEX = {c: f"\\{c}" for c in "&%$#_{}"} | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "\n": r"\newline{}"}
_TEX |= {"^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}


def text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "; ".join(map(str, value))
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.3f}"
    return str(value)


def inert(value: Any) -> str:
    """Escaped HTML, in which a notebook finds no formula either."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text(value)))


def _footnotes(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Take the notes out of the table. One that only some scores have says which."""
    if "note" not in table:
        return table, []
    notes = []
    for note, own in table[table.note != ""].groupby("note", sort=False):
        where = ""
        if len(own) < len(table) and "metric" in table:
            where = min((", ".join(own[c].unique()) for c in ("row", "metric")), key=len) + ": "
        notes.append(f"{where}{note}")
    return table.drop(columns="note"), notes


def _wide(table: pd.DataFrame, cells: list[str]) -> pd.DataFrame:
    """Scores as a grid, with the longer side running down."""
    grid = table.assign(cell=cells).pivot(index="row", columns="metric", values="cell")
    grid = grid.reindex(index=table.row.unique(), columns=table.metric.unique()).fillna("")
    return (grid if len(grid) > len(grid.columns) else grid.T).rename_axis(index=" ", columns=None).reset_index()


def _score_html(s: Any) -> str:
    value = "<i>not run</i>" if np.isnan(s.value) else f"<b>{s.value:.{0 if s.metric == 'stories' else 3}f}</b>"
    interval = "" if np.isnan(s.low) else f"<small>{s.low:.3f} to {s.high:.3f}</small>"
    return value + interval + ("" if np.isnan(s.published) else f'<small class="paper">paper {s.published:g}</small>')


def _kind(column: pd.Series) -> str:
    if column.dtype.kind in "if":
        return "number"
    return "prompt" if column.name == "prompt" else "long" if (column.map(text).map(len) > 40).any() else "words"


def html(table: pd.DataFrame, credit: bool) -> str:
    """With `credit`, learners and kanji are linked to Koohii."""
    scores = list(table.columns) == intervals.COLUMNS
    table, notes = _footnotes(table)
    if scores:
        table = table.assign(row=table.row.map(inert))
        cells = _wide(table, [_score_html(s) for s in table.itertuples()])
    else:
        cells = table.map(inert).rename(columns=inert)
        for column in LINKS.keys() & set(table.columns if credit else ()):
            if table[column].dtype == "str":
                cells[column] = [f'<a href="{LINKS[column](x)}">{inert(x)}</a>' for x in table[column]]
    kinds = [("number" if n else "label") if scores else _kind(table.iloc[:, n]) for n in range(len(cells.columns))]
    head = "".join(f'<th class="{k}">{name.replace("_", " ")}</th>' for k, name in zip(kinds, cells.columns))
    body = "".join(
        "<tr>" + "".join(f'<td class="{k}">{cell}</td>' for k, cell in zip(kinds, row)) + "</tr>"
        for row in cells.itertuples(index=False)
    )
    if credit and "story" in table:
        notes.append(koohii.CREDIT)
    foot = "".join(f'<p class="note">{inert(note)}</p>' for note in notes)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>{foot}'


def csv(table: pd.DataFrame, credit: bool) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if credit and "learner" in table:
        table = table.assign(**{f"{column}_url": table[column].map(link) for column, link in LINKS.items()})
    words = table.select_dtypes(exclude="number").map(lambda x: re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", text(x)))
    return table.assign(**words).to_csv(index=False, float_format="%.6g", lineterminator="\n")


def tex(table: pd.DataFrame, title: str, credit: bool) -> str:
    """A booktabs table. Kanji need XeLaTeX or LuaLaTeX."""
    scores = list(table.columns) == intervals.COLUMNS
    table, notes = _footnotes(table)
    if scores:
        spans = [f" ({s.low:.3f}, {s.high:.3f})" if np.isfinite(s.low) else "" for s in table.itertuples()]
        table = _wide(table, [text(value) + span for value, span in zip(table.value, spans)])
    if credit and "story" in table:
        notes.append(koohii.CREDIT)

    def quoted(value: Any) -> str:
        return text(value).translate(str.maketrans(_TEX))

    long = [_kind(table[name]) in ("long", "prompt") for name in table]
    columns = "".join(f"p{{{0.6 / sum(long):.2f}\\linewidth}}" if wide else "l" for wide in long)
    head, *body = (
        "{}" + " & ".join(map(quoted, row)) + r" \\" for row in [table.columns, *table.itertuples(index=False)]
    )
    caption = " ".join(quoted(part.rstrip(".")) + "." for part in (title, *notes))
    lines = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head]
    return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
