import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from kmem.evaluation import intervals
from kmem.output import latex, render

RESULTS = Path(__file__).parents[1] / "results"
HOSTILE = [
    "=1+1",
    "<script>alert(1)</script>",
    "**b** [a](b)",
    r"$x_1^2$ \input{a} 50% & #~",
    "{{ 7 * 7 }}",
    "@x",
    '"><img>',
    "[1cm] ^^5cbye",
]
STORIES = pd.DataFrame(
    {"learner": HOSTILE, "kanji": "休", "keywords": [[text, "b"] for text in HOSTILE], "story": HOSTILE}
)
PAPERS = ["bertscore_p", "bertscore_r", "bertscore_f1", "rouge1", "rouge2", "rougeL", "length_ratio"]
PAPERS += ["luar_crud", "luar_mud", "win_rate"]


def scores(rows, metrics):
    cells = [(row, metric, 0.5, -0.25, 0.75, 0.125, "") for row in rows for metric in metrics]
    return pd.DataFrame(cells, columns=intervals.COLUMNS)


def shown(table):
    page = BeautifulSoup(render.html(table, credit=False), "html.parser")
    return [[cell.get_text(" ") for cell in row(["th", "td"])] for row in page("tr")]


def test_html_shows_text_as_text_and_credits_it():
    page = BeautifulSoup(render.html(STORIES, credit=True), "html.parser")
    assert [row("td")[3].text for row in page.tbody("tr")] == HOSTILE
    tags = {"div", "table", "thead", "tbody", "tr", "th", "td", "a", "span", "p"}
    assert {tag.name for tag in page.find_all()} == tags
    address = r"https://kanji\.koohii\.com/(profile|study/kanji)/[\w%.~-]+"
    assert all(re.fullmatch(address, a["href"]) for a in page("a"))
    assert len(page("a")) == 2 * len(HOSTILE) and "CC BY-NC-SA" in page.text


@pytest.mark.parametrize(
    "table",
    [
        STORIES,
        pd.DataFrame([range(len(HOSTILE))], columns=HOSTILE),
        scores(HOSTILE, ["loss"]),
        scores(["EM"], HOSTILE),
        scores(["EM"], ["loss"]).assign(note=" ".join(HOSTILE)),
    ],
    ids=["cells", "headings", "writers", "metrics", "notes"],
)
def test_no_part_of_a_table_carries_markup_or_a_formula(table):
    page = BeautifulSoup(render.html(table, False), "html.parser")
    assert not page(["script", "img"]) and "<script>alert(1)</script>" in page.text
    body = render.tex(table, HOSTILE[3], HOSTILE[3], False).split("\n", 1)[1].replace("$-$", "")
    assert r"\input" not in body and not re.search(r"(?<!\\)[$%#]|[~^]", body)
    cells = pd.read_csv(io.StringIO(render.csv(table, False)), header=None, dtype=str).stack().dropna()
    assert not cells.str.match("[=@]").any()


def test_csv_holds_no_formula_and_keeps_numbers():
    back = pd.read_csv(io.StringIO(render.csv(STORIES.assign(value=-0.5), credit=True)))
    assert back.story.str.removeprefix("'").tolist() == HOSTILE and (back.value == -0.5).all()
    assert not back[["learner", "keywords", "story"]].stack().str.match("[=+@-]").any()


def test_a_table_by_learner_with_numbered_columns_is_written():
    table = pd.DataFrame({"learner": ["ann"], 1: [True], 2: [0.5]})
    assert render.csv(table, True) == "learner,1,2,learner_url\nann,True,0.5,https://kanji.koohii.com/profile/ann\n"
    assert shown(table) == [["Learner", "1", "2"], ["ann", "True", "0.500"]]


def test_metrics_are_named_in_print_and_keep_their_ids_in_csv():
    table = scores(["SFT", "EM"], ["rougeL"])
    table.loc[0, ["low", "high", "published", "note"]] = [np.nan, np.nan, np.nan, "too few"]
    assert shown(table) == [["", "ROUGE-L"], ["SFT", "0.500"], ["EM", "0.500 -0.250 to 0.750 paper 0.125"]]
    assert "SFT: too few" in render.html(table, False) and "SFT,rougeL,0.5,,,,too few" in render.csv(table, False)


def test_scores_of_several_runs_are_told_apart():
    table = pd.concat({run: scores(["EM"], ["loss"]) for run in ("a", "b")}, names=["run"]).reset_index("run")
    assert [row[0] for row in shown(table)] == ["", "a: EM", "b: EM"]


def test_table_2_has_the_papers_layout_a_label_and_a_short_caption():
    table = scores(["SFT", "EM"], [*PAPERS, "loss"]).assign(note="a long note")
    tex = render.tex(table, "Table 2. Writing for new learners", "table_02", False)
    groups, names, _, first = tex.split("\\toprule\n")[1].splitlines()[:4]
    assert re.findall(r"multicolumn\{(\d)\}\{c\}\{(\w+)", groups) == [("3", "BERTScore"), ("3", "ROUGE"), ("2", "LUAR")]
    assert names.endswith(r"& P & R & F1 & 1 & 2 & L & Length & CRUD & MUD & Win rate \\") and first.startswith("SFT &")
    assert "\\caption{Writing for new learners}\n\\label{tab:table_02}" in tex
    assert tex.index("a long note") > tex.rindex(r"\bottomrule")


def every_kind():
    tables = {path.stem: pd.read_csv(path) for path in RESULTS.glob("*.csv")}
    tale = "A tired person (人) leans on a tree (木) to rest, and the long afternoon goes by. "
    stories = pd.DataFrame({"learner": "A_VERY_LONG_NAME_WWWWWWWWWWWW", "kanji": "休", "story": [tale * 3] * 30})
    return tables | {
        "hostile": STORIES.assign(story=[f"\n{text}\n\n\x00\x0c{text}" for text in HOSTILE]),
        "stories": stories.assign(meaning="rest", keywords="person; tree", prediction=tale, top_rules="1, 2, 10"),
        "rules": stories.assign(**{f"rule_{k}": -1.5 for k in range(1, 16)}),
        "clusters": stories.head(3).assign(**{f"rule_{k}": -1.5 for k in range(1, 16)}),
        "kanji": pd.DataFrame({"story": ["木の下で人が休む" * 40, "https://example.org/" + "m" * 200]}),
        "prompt": pd.DataFrame({"use": ["judge"], "prompt": [f"{tale}\n\n" * 70]}),
        "empty": scores([], []),
    }


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xelatex"), reason="needs XeLaTeX, xeCJK and the IPAex fonts")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_every_kind_of_table_compiles_and_fits_the_page(tmp_path, columns):
    tables = {name: render.tex(table, f"The {name}", name, True) for name, table in every_kind().items()}
    if columns == "twocolumn":
        tables = {name: tex for name, tex in tables.items() if r"\begin{longtable}" not in tex}
    preamble = (
        rf"\documentclass[{columns}]{{article}}{latex.PACKAGES}\usepackage{{xeCJK}}\setCJKmainfont{{IPAexMincho}}"
    )
    body = "\\clearpage\n".join(tables.values())
    (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["xelatex", "-no-pdf", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    for _ in range(2):  # longtable settles its widths on the second pass
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
    labels = re.findall(r"newlabel\{tab:(\w+)\}\{\{(\d+)\}", (tmp_path / "paper.aux").read_text())
    assert labels == [(name, str(number)) for number, name in enumerate(tables, 1)]
