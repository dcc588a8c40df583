"""A table as LaTeX, to paste into a paper.

A short table is a float, shrunk to the page's width if need be. A long one runs over pages. Columns of numbers that
do not fit side by side continue in a further panel below.
"""

import re
import textwrap
from itertools import groupby
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from kmem.output import layout
from kmem.output.layout import text
from kmem.output.names import printed

PACKAGES = r"\usepackage{adjustbox,array,booktabs,longtable,makecell}"

# Sizes are in characters and lines of \footnotesize, on the narrow page of LaTeX's `article`.
PAGE_WIDTH = 78
FLOAT_HEIGHT = 52
GAP = 1.5  # between columns
FLOAT_PANEL = 10  # columns of numbers: the paper's Table 2 has ten
LONG_PANEL = 6

ABOUT = ["learner", "kanji", "meaning", "keywords"]

_GROUPED = re.compile(r"(BERTScore|ROUGE|LUAR|AUC|Published|Rule(?= \d+$))[ -](.+)")
_ESCAPES = {
    **{chr(code): " " for code in [*range(32), 127]},
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "[": "{[}",  # at the start of a row, these two would be read as arguments of the \\ before
    "*": "{*}",
    "\n": r"\newline{}",
    "\u200b": r"\penalty500{}",  # a zero-width space: the line may break here, if nowhere else will do
}


def _escaped(words: str, width: float = PAGE_WIDTH / 2) -> str:
    """Text as text, in which a word can be broken if in capitals it would be too long for `width`."""

    def breakable(word: re.Match[str]) -> str:
        return "\u200b".join(re.findall(".{1,4}", word[0]))

    too_long = rf"[!-~]{{{max(5, int(0.7 * width))},}}"
    return re.sub(too_long, breakable, words.strip()).translate(str.maketrans(_ESCAPES))


def _heading(name: str) -> tuple[str, list[str]]:
    """The group that a column stands under, if any, and the lines of its own name."""
    match = _GROUPED.fullmatch(name)
    group, own = match.groups() if match else ("", name)
    return group, textwrap.wrap(own, 9, break_long_words=False)


def _score(score: Any, separator: str) -> str:
    if pd.isna(score.value):
        return "--"
    if pd.isna(score.low):
        return layout.score_text(score)
    return f"{layout.score_text(score)}\n[{score.low:.3f},{separator}{score.high:.3f}]"


def _cells(table: pd.DataFrame) -> tuple[pd.DataFrame, list[bool]]:
    """The table as plain text under printed headings, and which of its columns are numbers."""
    if layout.holds_scores(table):
        separator = " " if table.metric.nunique() <= 4 else "\n"
        grid = layout.grid(table, [_score(score, separator) for score in table.itertuples()])
        cells = grid.reset_index(names="")
        return cells, [name != "" for name in cells]
    table = layout.with_printed_metrics(table).drop(columns="note", errors="ignore").reset_index(drop=True)
    if {*ABOUT, "story"} <= set(table):  # in one column, to leave room for the story
        lines = [f"{s.learner}\n{s.kanji} {s.meaning}\n({text(s.keywords)})" for s in table.itertuples()]
        table = table.assign(learner=lines).drop(columns=ABOUT[1:]).rename(columns={"learner": "learner and kanji"})
    if "prompt" in table:  # a row for each line, since a page cannot break inside a row
        table = table.assign(prompt=table.prompt.str.split("\n")).explode("prompt")
        table.loc[table.index.duplicated(), table.columns != "prompt"] = None
    return table.map(text).rename(columns=printed), [is_numeric_dtype(kind) for kind in table.dtypes]


def _panels(cells: pd.DataFrame, numeric: list[bool], most: int) -> list[tuple[pd.DataFrame, list[bool]]]:
    """The numbers at the table's right, `most` at a time, each time beside all the columns before them."""
    first = max((n + 1 for n, number in enumerate(numeric) if not number), default=1)
    if len(numeric) - first <= most:
        return [(cells, numeric)]
    panels = []
    for start in range(first, len(numeric), most):
        own = list(range(start, min(start + most, len(numeric))))
        columns = [*range(first), *own]
        filled = (cells.iloc[:, own] != "").any(axis=1).to_numpy()
        panels.append((cells.iloc[filled, columns], [numeric[n] for n in columns]))
    return panels


def _length(words: str) -> int:
    """A kanji is as wide as two letters."""
    return sum(2 if east_asian_width(character) in ("W", "F") else 1 for character in words)


def _widths(cells: pd.DataFrame, numeric: list[bool], shrinks: bool) -> np.ndarray:
    """Numbers get the width that they need, and text shares the rest. A table that `shrinks` may outgrow the page."""
    whole, longest_word = [], []
    for name, column in cells.items():
        content = "\n".join([*_heading(str(name))[1], *column])
        whole.append(max(map(_length, content.split("\n"))) + 1)
        longest_word.append(max(map(_length, content.split()), default=0) + 1)
    widths = np.array(whole, float)
    words = ~np.array(numeric)
    most = widths[words]
    least = np.minimum(longest_word, 12)[words]
    room = PAGE_WIDTH - GAP * (len(widths) - 1) - (widths[~words] - 1).sum()
    room = max(room, 1.3 * least.sum() if shrinks else 10)
    for scale in np.geomspace(40, 0.1, 200):  # narrow the widest columns first, until all fit
        shared = np.clip(scale * np.sqrt(most), least, most)
        if shared.sum() <= room:
            break
    else:
        shared *= room / shared.sum()
    widths[words] = shared
    return widths


def _height(cells: pd.DataFrame, widths: np.ndarray) -> float:
    def lines(cell: str, width: float) -> int:
        return sum(max(1, len(textwrap.wrap(line, max(1, int(width))))) for line in cell.split("\n"))

    return 5 + sum(0.2 + max(map(lines, row, widths)) for row in cells.itertuples(index=False))


def _number(cell: str) -> str:
    """A number, over any lines of its interval."""
    value, *interval = re.sub(r"-(?=\d)", "$-$", cell).split("\n")
    if not interval:
        return value
    return r"\makecell[tr]{" + r"\\[-2pt]\scriptsize{}".join([value, *interval]) + "}"


def _header(names: pd.Index, numeric: list[bool], widths: np.ndarray) -> pd.Index:
    """One row of headings, or two where some are grouped, with a rule under each group."""
    groups, headings = [], []
    for (group, lines), number, width in zip(map(_heading, names), numeric, widths):
        groups.append(group)
        if number and len(lines) > 1:
            headings.append(r"\makecell[br]{" + r"\\".join(map(_escaped, lines)) + "}")
        else:
            headings.append(_escaped(" ".join(lines), width))
    if not any(groups):
        return pd.Index(headings)
    rules = ""
    for group, members in groupby(enumerate(groups, 1), key=lambda member: member[1]):
        columns = [n for n, _ in members]
        if group:
            rules += rf"\cmidrule(lr){{{columns[0]}-{columns[-1]}}}"
    return pd.MultiIndex.from_arrays([groups, [rules + headings[0], *headings[1:]]])


def _tabular(cells: pd.DataFrame, numeric: list[bool], widths: np.ndarray, **options: Any) -> str:
    columns, formats = [], ""
    for (_, column), number, width in zip(cells.items(), numeric, widths):
        if number:
            columns.append([_number(cell) for cell in column])
            formats += "r"
        else:
            columns.append([_escaped(cell, width) for cell in column])
            formats += rf">{{\raggedright\arraybackslash}}p{{{width / PAGE_WIDTH:.3f}\linewidth}}"
    style = pd.DataFrame(zip(*columns), columns=_header(cells.columns, numeric, widths)).style.hide(axis="index")
    return style.to_latex(column_format=f"@{{}}{formats}@{{}}", hrules=True, multicol_align="c", **options).strip()


def tex(table: pd.DataFrame, title: str, label: str, credit: bool) -> str:
    r"""A booktabs table, which \ref{tab:LABEL} refers to. Kanji need XeLaTeX or LuaLaTeX, and a font that has them."""
    caption = _escaped(re.sub(r"^(Table|Section|Appendix) [\w.]+\. ", "", title))  # LaTeX numbers it
    label = "tab:" + re.sub(r"[^\w.:-]+", "-", label.removeprefix("tab:"), flags=re.ASCII)
    notes = layout.notes(table, credit)
    if layout.holds_scores(table) and table.low.notna().any():
        notes.insert(0, "Brackets hold 95% intervals")
    foot = [r"\smallskip\raggedright", *(_escaped(note.rstrip(".")) + r".\par" for note in notes)]
    small = r"\footnotesize\setlength{\tabcolsep}{3pt}\setlength{\extrarowheight}{2pt}"
    cells, numeric = _cells(table)

    panels = [(*panel, _widths(*panel, shrinks=True)) for panel in _panels(cells, numeric, FLOAT_PANEL)]
    if sum(_height(own, widths) for own, _, widths in panels) + len(notes) <= FLOAT_HEIGHT:
        lines = [r"\begin{table*}", r"\centering", rf"\caption{{{caption}}}", rf"\label{{{label}}}", small]
        for panel in panels:
            lines += [r"\smallskip\begin{adjustbox}{max width=\linewidth}", _tabular(*panel), r"\end{adjustbox}\par"]
        return "\n".join([f"% {PACKAGES}", *lines, *foot, r"\end{table*}", ""])

    lines = [r"% In a two-column paper, put \onecolumn before this table.", r"\begingroup" + small]
    for n, (own, numbers) in enumerate(_panels(cells, numeric, LONG_PANEL)):
        widths = _widths(own, numbers, shrinks=False)
        if n == 0:
            lines.append(_tabular(own, numbers, widths, environment="longtable", caption=caption, label=label))
        else:  # longtable counts a panel as a table, even with no caption
            lines += [r"\addtocounter{table}{-1}", _tabular(own, numbers, widths, environment="longtable")]
    return "\n".join([f"% {PACKAGES}", *lines, *foot, r"\endgroup", ""])
