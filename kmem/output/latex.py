"""A table as LaTeX, to paste into a paper. A short one is a float, shrunk to fit. A long one runs over pages."""

import re
import textwrap
from itertools import groupby
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from kmem.output import layout
from kmem.output.names import printed

PACKAGES = r"\usepackage{adjustbox,array,booktabs,longtable,makecell}"

# In characters and lines of \footnotesize, on the narrow page of LaTeX's `article`.
PAGE_WIDTH = 76
PAGE_HEIGHT = 48
SHORT = 14  # a cell or a word up to this long is never broken

_GROUPED = re.compile(r"(BERTScore|ROUGE|LUAR|AUC|Published|Rule(?= \d+$))[ -](.+)")
_ESCAPES = {  # pandas' own escaping misses control characters and the second half of these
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


def _escaped(words: str) -> str:
    breakable = re.sub(rf"[!-~]{{{SHORT + 1},}}", lambda word: "\u200b".join(word[0]), words.strip())
    return breakable.translate(str.maketrans(_ESCAPES))


def _score(score: Any, stacked: bool) -> str:
    """A value over its interval, whose ends are `stacked` to keep the column narrow."""
    if pd.isna(score.value):
        return "--"
    cell = layout.score_text(score)
    if pd.notna(score.low):
        below = r"\\[-3pt]\scriptsize{}"
        between = below if stacked else " "
        cell = rf"\makecell[tr]{{{cell}{below}[{score.low:.3f},{between}{score.high:.3f}]}}"
    return re.sub(r"-(?=\d+\.)", "$-$", cell)


def _wrapped(share: float) -> str:
    return rf">{{\raggedright\arraybackslash}}p{{{share:.2f}\linewidth}}"


def _plain_panel(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The cells and column format. Columns of long text share the width that the others leave."""
    if {"learner", "kanji", "meaning", "keywords", "story"} <= set(table):  # in one column, to leave the story room
        about = [f"{s.learner}\n{s.kanji} {s.meaning}\n({layout.text(s.keywords)})" for s in table.itertuples()]
        table = table.assign(kanji=about).drop(columns=["learner", "meaning", "keywords"])
        table = table.rename(columns={"kanji": "learner, kanji"})
    if "prompt" in table:  # a row for each line, since a page cannot break inside a row
        table = table.assign(prompt=table.prompt.str.split("\n")).explode("prompt")
        table.loc[table.index.duplicated(), table.columns != "prompt"] = None
    cells = table.map(layout.text)
    needs = pd.Series({name: max(map(len, [*printed(name).split(), *cells[name], ""])) for name in cells}, dtype=float)
    wraps = needs > SHORT
    room = PAGE_WIDTH - needs[~wraps].sum() - 1.5 * len(needs)
    weights = needs[wraps] ** 0.5
    widths = (room * weights / weights.sum()).clip(SHORT - 2, needs[wraps] + 2)
    formats = ""
    for name, column in table.items():
        cells[name] = cells[name].map(_escaped)
        if is_numeric_dtype(column):
            cells[name] = [cell.replace("-", "$-$") for cell in cells[name]]
            formats += "r"
        else:
            formats += _wrapped(widths[name] / PAGE_WIDTH) if wraps[name] else "l"
    return cells.rename(columns=printed), formats


def _panels(table: pd.DataFrame, most: int) -> list[tuple[pd.DataFrame, str]]:
    """The numbers at the table's right, `most` at a time, each time beside the columns before them."""
    panels = []
    if layout.holds_scores(table):
        stacked = table.metric.nunique() > 3
        grid = layout.grid(table, [_score(score, stacked) for score in table.itertuples()])
        names = _wrapped(0.3) if any(len(name) > 20 for name in grid.index) else "l"
        for start in range(0, max(1, grid.shape[1]), most):
            own = grid.iloc[:, start : start + most].rename(index=_escaped)
            panels.append((own[(own != "").any(axis=1)].reset_index(names=""), names + "r" * own.shape[1]))
        return panels
    table = layout.with_printed_metrics(table).drop(columns="note", errors="ignore").reset_index(drop=True)
    first = max((n + 1 for n, kind in enumerate(table.dtypes) if not is_numeric_dtype(kind)), default=1)
    for start in range(first, max(first + 1, table.shape[1]), most):
        panels.append(_plain_panel(table[[*table.columns[:first], *table.columns[start : start + most]]]))
    return panels


def _height(cells: pd.DataFrame, scores: bool) -> float:
    """Roughly, in lines."""
    if scores:
        return 3 + 2.5 * len(cells)
    return 3 + len(cells) + sum(map(len, cells.to_numpy().flat)) / 60


def _header(names: pd.Index) -> pd.Index:
    """One row of headings, or two where some are grouped, with a rule under each group."""
    groups, headings = [], []
    for name in names:
        match = _GROUPED.fullmatch(name)
        group, own = match.groups() if match else ("", name)
        lines = [_escaped(line) for line in textwrap.wrap(own, 9, break_long_words=False)]
        groups.append(group)
        headings.append(r"\makecell[b]{" + r"\\".join(lines) + "}" if len(lines) > 1 else "".join(lines))
    if not any(groups):
        return pd.Index(headings)
    for group, members in groupby(range(len(groups)), key=lambda n: groups[n]):
        columns = [n + 1 for n in members]
        if group:
            headings[0] = rf"\cmidrule(lr){{{columns[0]}-{columns[-1]}}}" + headings[0]
    return pd.MultiIndex.from_arrays([groups, headings])


def _tabular(cells: pd.DataFrame, formats: str, **options: Any) -> str:
    style = cells.set_axis(_header(cells.columns), axis="columns").style.hide(axis="index")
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
    panels = _panels(table, 10)  # as many as the paper's Table 2 has
    if sum(_height(cells, layout.holds_scores(table)) for cells, _ in panels) <= PAGE_HEIGHT:
        lines = [r"\begin{table*}", r"\centering", rf"\caption{{{caption}}}", rf"\label{{{label}}}", small]
        for panel in panels:
            lines += [r"\smallskip\begin{adjustbox}{max width=\linewidth}", _tabular(*panel), r"\end{adjustbox}\par"]
        return "\n".join([f"% {PACKAGES}", *lines, *foot, r"\end{table*}", ""])
    panels = _panels(table, 6 if layout.holds_scores(table) else 5)  # a long table cannot be shrunk
    lines = [r"% In a two-column paper, put \onecolumn before this table.", r"\begingroup" + small]
    lines.append(_tabular(*panels[0], environment="longtable", caption=caption, label=label))
    for panel in panels[1:]:  # longtable counts a panel as a table, even with no caption
        lines += [r"\addtocounter{table}{-1}", _tabular(*panel, environment="longtable")]
    return "\n".join([f"% {PACKAGES}", *lines, *foot, r"\endgroup", ""])
