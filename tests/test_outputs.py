import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from kmem.evaluation import intervals
from kmem.output import figures, render
from kmem.params import Params
from kmem.run import notebooks
from kmem.support.errors import KmemError

HOSTILE = [
    "=1+1",
    "<script>alert(1)</script>",
    "**b** [a](b)",
    r"$x_1^2$ \input{a} 50% & #~",
    "{{ 7 * 7 }}",
    "@x",
    '"><img>',
]
STORIES = pd.DataFrame(
    {"learner": HOSTILE, "kanji": "休", "keywords": [[text, "b"] for text in HOSTILE], "story": HOSTILE}
)


def test_html_shows_text_as_text_and_credits_it():
    page = BeautifulSoup(render.html(STORIES, credit=True), "html.parser")
    assert [row.find_all("td")[3].text for row in page.tbody] == HOSTILE
    assert {tag.name for tag in page.find_all()} == {
        "div",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "a",
        "span",
        "p",
    }
    assert all(
        re.fullmatch(r"https://kanji\.koohii\.com/(profile|study/kanji)/[\w%.~-]+", a["href"]) for a in page("a")
    )
    assert len(page("a")) == 2 * len(HOSTILE) and "CC BY-NC-SA" in page.text


def test_csv_holds_no_formula_and_keeps_numbers():
    back = pd.read_csv(io.StringIO(render.csv(STORIES.assign(value=-0.5), credit=True)))
    assert back.story.str.removeprefix("'").tolist() == HOSTILE and (back.value == -0.5).all()
    assert not back[["learner", "keywords", "story"]].stack().str.match("[=+@-]").any()


def test_tex_holds_no_command_from_a_story():
    commands = set(re.findall(r"\\([a-z]+)", body := render.tex(STORIES, "A title", False)))
    assert "input" not in commands and not re.search(r"(?<!\\)[$%#_]|[~^]", body)


def test_figures_do_not_read_text_as_mathematics():
    figure = figures.by_rule(np.arange(2.0), [r"$\nonsense{$", "休"], "x")
    figure.savefig(io.BytesIO())
    assert r"1. $\nonsense{$" in [label.get_text() for label in figure.axes[0].get_yticklabels()]


def begin(folder, notebook, fingerprint):
    notebooks.claim(folder, fingerprint)
    return notebooks.Run(Params(corpus="sample"), folder, notebook, fingerprint)


def test_a_report_never_mixes_two_runs(tmp_path):
    first, late = begin(tmp_path, "01_data", "one"), begin(tmp_path, "03_em", "one")
    first.table("table_01", STORIES, "From the first run")
    first.finish()
    (tmp_path / "tables/mine.csv").write_text("the user's own")
    assert "From the first run" in (tmp_path / "report.html").read_text()

    second = begin(tmp_path, "02_init", "two")
    second.table(
        "table_05", pd.DataFrame([("EM", "rouge1", 0.5, 0.4, 0.6, 0.25, "")], columns=intervals.COLUMNS), "Second"
    )
    second.finish()
    for act in (lambda: late.table("table_03", STORIES, "Too late"), late.finish):
        with pytest.raises(KmemError, match="Another run"):
            act()
    report = (tmp_path / "report.html").read_text()
    assert "From the first run" not in report and "paper 0.25" in report and "model-written sample" in report
    assert sorted(path.name for path in tmp_path.glob("tables/*.csv")) == ["mine.csv", "table_05.csv"]
    assert json.loads((tmp_path / "run.json").read_text())["notebooks"] == ["02_init"]
