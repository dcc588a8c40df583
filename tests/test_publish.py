"""The published results, and the pages that show them. `test_runs` makes a set from nothing."""

import json
import os
import re

import mistune
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from whole import ROOT

from kmem.beyond import claims
from kmem.corpus import splits
from kmem.evaluation import intervals
from kmem.run import settings
from kmem.support import keywords
from publish import full, pages, smaller, validation


@pytest.mark.parametrize("name", pages.PAGES)
def test_a_page_shows_what_is_in_results(name):
    page = (ROOT / name).read_text(encoding="utf-8")
    assert "<!-- results: " in page and pages.filled(page, ROOT / "results") == page


@pytest.mark.parametrize(
    ("folder", "changes"),
    [
        ("results/validation", validation.VALUES),
        ("results", {"lm2": "catalogue", "judge": "none", "iterations": 2, "guidance": 4}),  # as the results page says
    ],
)
def test_results_are_of_the_reference_profile(folder, changes):
    run = json.loads((ROOT / folder / "run.json").read_bytes())
    recorded = run["parameters"] | {"precision": "auto"}  # a run records the one that its machine chose
    expected = settings.resolve({"profile": "reference"} | changes)
    assert recorded == expected.model_dump(mode="json", include=set(recorded))
    assert run["stories"]["train"] >= 2500


@pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs the Koohii files in KMEM_DATA_DIR")
def test_nothing_published_quotes_a_learner(machine):
    known = keywords.phrases(splits.read("koohii", machine.store).story, full.QUOTE_WORDS)
    files = [path for path in ROOT.glob("results/**/*.*") if path.suffix != ".png"] + [ROOT / n for n in pages.PAGES]
    assert len(files) > 10
    for path in files:
        assert known.isdisjoint(keywords.phrases([path.read_text(encoding="utf-8")], full.QUOTE_WORDS)), path


@pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs the Koohii files in KMEM_DATA_DIR")
def test_no_ten_words_of_any_story_are_in_the_project(machine):
    known = keywords.phrases(splits.read("koohii", machine.store).story, 10)
    folders = ["benchmarks", "docs", "kmem", "labelling", "notebooks", "params", "publish", "results", "tests"]
    paths = [*ROOT.glob("*.md"), *(path for folder in folders for path in ROOT.glob(f"{folder}/**/*.*"))]
    texts = [path for path in paths if path.suffix in (".csv", ".html", ".ipynb", ".json", ".md", ".py", ".yaml")]
    assert len(texts) > 200
    for path in texts:
        if ".ipynb_checkpoints" not in path.parts:
            assert not known & keywords.phrases([path.read_text(encoding="utf-8")], 10), path


def test_a_kanji_is_passed_over_if_either_writer_quotes_a_learner():
    real = pd.Series(["Once there was a tired person who sat under a tall tree all day."])
    stories = pd.DataFrame({"kanji": list("一二三"), "meaning": ["one", "two", "three"]})
    texts = {"a": ["Mine.", "See: a TIRED person, who sat under a tall oak.", "Mine too."], "b": ["x", "y", "z"]}
    written = {name: pd.DataFrame({"text": own, "asked": [[]] * 3}) for name, own in texts.items()}
    assert sorted(full.drawn(stories, written, real, 0).model_written_story) == ["Mine too.", "Mine.", "x", "z"]


def test_stability_counts_shared_rules_in_any_order():
    rules = pd.DataFrame({"method": "EM", "seed": [0, 0, 1, 1, 2, 2], "text": list("abbaac")})
    found = smaller.stability(rules, choices=8)
    assert found.shared.tolist() == [2, 1, 1] and set(found.shared_by_chance) == {0.5}


def test_a_story_in_a_page_stays_text(tmp_path):
    story = r"a | b *c* _d_ `e` <b>f</b> [g](h) ~~i~~ \* <!-- end -->"
    row = {"kanji": "一", "meaning": "null", "writer": "EM", "rules": "", "model_written_story": story}
    pd.DataFrame([row]).to_csv(tmp_path / "generated.csv")
    page = pages.filled("<!-- results: stories -->old<!-- end -->", tmp_path)
    cells = BeautifulSoup(mistune.html(page), "html.parser").find_all("td")
    assert [cell.text for cell in cells] == ["一 null", "EM", "none", story] and not cells[-1].find()
    assert pages.filled(page, tmp_path) == page


def test_the_controls_are_those_that_the_run_has_in_either_table(tmp_path):
    (tmp_path / "tables").mkdir()
    for name, row in {"beyond": "EM+ minus SFT", "differences": "Random minus SFT"}.items():
        table = pd.DataFrame([{"row": row, "metric": "loss", "value": 1, "note": ""}], columns=intervals.COLUMNS)
        table.to_csv(tmp_path / f"tables/{name}.csv", index=False)
    full.with_every_difference(tmp_path).to_csv(tmp_path / "beyond.csv", index=False)
    page = pages.filled("<!-- results: controls --><!-- end -->", tmp_path)
    assert re.findall(r"\| (.+) minus SFT", page) == ["Random", "EM+"]


def test_an_undecided_claim_shows_why_and_no_nan(tmp_path):
    score = {"row": "EM+ minus SFT", "metric": "bertscore_f1", "value": 0.25}
    scores = pd.DataFrame([score], columns=intervals.COLUMNS)
    claims.judge(scores, scores).to_csv(tmp_path / "claims.csv", index=False)
    page = pages.filled("<!-- results: claims --><!-- end -->", tmp_path)
    assert f"| 0.250 | 0.05 or more | no verdict: {intervals.NO_INTERVAL} |" in page
    assert "| loss |  | below 0 | not measured: this run has no such score |" in page
