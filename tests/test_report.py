"""What a reader of `report.html` is told first, from the last cell of notebook 4 onwards."""

import io
import json
import re
import shutil
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from test_lab import lab
from whole import ROOT

import kmem
from kmem.evaluation.scoreboard import BY_SEED, Scoreboard
from kmem.output import figures, tables
from kmem.run import preflight

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
RULES = [f"Use proverb or saying no. {n}." for n in range(1, 11)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "check", lambda *_: None)
    return kmem.start("04_eval", {"profile": "smoke", "run_dir": str(tmp_path / "out")})


def finish(run, gains, rules=RULES):
    """The report, when each learner has one story, on which EM is ahead of SFT by their gain."""
    stories = pd.DataFrame({"learner": [f"learner {n}" for n in range(len(gains))]})
    scores = {"SFT": np.zeros(len(gains)), "EM": np.array(gains)}
    measures = {row: dict.fromkeys(BY_SEED, np.c_[own, np.ones(len(gains))]) for row, own in scores.items()}
    fitted = pd.DataFrame({"text": rules, "share": 0.3, "fit": 0.62, "fit_elsewhere": 0.17})
    fitted.loc[0, "fit"] = np.nan  # no story was given this rule
    fitted.index = pd.RangeIndex(1, len(rules) + 1, name="rule")
    names = {
        "run": run,
        "tables": tables,
        "stories": stories,
        "every_seed": [0],
        "verdict": Scoreboard(stories, 200, 0).over_seeds(measures, [("EM", "SFT")], [0]),
        "model": SimpleNamespace(rules=fitted, fit=True, lm2_name="catalogue"),
        "scorer": SimpleNamespace(not_run={"luar_crud": "no weights"}),
    }
    cells = nbformat.read(ROOT / "notebooks/04_eval.ipynb", 4).cells
    [last] = [cell.source for cell in cells if "run.finish(" in cell.source]
    exec(last[last.index("run.finish(") :], names)
    return (run.folder.path / "report.html").read_text(encoding="utf-8")


def opening(page):
    """The words above the list of sections."""
    return " ".join(re.sub("<.*?>", "", page[page.index("<body") : page.index("<nav")]).split())


@pytest.mark.parametrize(
    "gains, verdict, figure",
    [
        ([0.02, 0.04] * 4, "EM beats SFT in this run", "+0.030 (95% interval +0.020 to +0.040)"),
        ([-0.02, -0.04] * 4, "EM scores below SFT", "−0.030 (95% interval −0.040 to −0.020)"),
        ([-0.02, 0.04] * 4, "cannot tell EM from SFT", "+0.010 (95% interval −0.020 to +0.040)"),
        ([0.1, 0.2, 0.3, 0.4, 0.5], "Too few learners to say", "+0.300; an interval needs 6"),
        ([0.0] * 8, "No verdict", "+0.000; an interval needs 6"),
    ],
)
def test_the_report_opens_with_the_verdict(run, gains, verdict, figure):
    said = opening(finish(run, gains))
    assert verdict in said
    assert f"On {len(gains)} test learners, EM minus SFT in BERTScore F1 is {figure}" in said
    assert "The paper reports +0.016" in said
    assert f"{RULES[0]}–17%" in said and f"{RULES[-1]}62%17%" in said


def test_the_verdict_says_when_it_covers_several_seeds(run):
    assert "seeds" not in opening(finish(run, [0.1]))
    run.finish(learners=8, seeds=3, claim={"value": 0.03, "low": 0.02, "high": 0.04, "published": 0.016})
    assert "8 test learners, over 3 seeds, EM" in opening((run.folder.path / "report.html").read_text(encoding="utf-8"))


def test_an_unfinished_run_has_a_report_with_no_verdict(run):
    run.finish()
    assert "No verdict yet" in opening((run.folder.path / "report.html").read_text(encoding="utf-8"))


def test_rules_stay_text_and_metrics_have_the_papers_names(run):
    page = finish(run, [0.1], ["<img src=x> {{ 6 * 7 }}"])
    assert "&lt;img src=x&gt; {{ 6 * 7 }}" in page and "<img" not in page
    assert "<b>LUAR CRUD</b>: no weights" in page


def test_a_missing_number_is_null_in_run_json(run):
    finish(run, [0.1])
    summary = json.loads((run.folder.path / "run.json").read_bytes(), parse_constant=pytest.fail)
    assert summary["claim"]["low"] is None and summary["rules"][0]["fit"] is None


def lightness(png):
    """Of the commonest shade, from 0 to 255."""
    return np.median(Image.open(io.BytesIO(png)).convert("L"))


@pytest.mark.slow
@needs_chromium
@pytest.mark.parametrize("width, height", [(1280, 680), (390, 750)])
def test_the_first_screen_in_the_dark(run, width, height):
    from playwright.sync_api import sync_playwright

    run.figure("loss", figures.losses({"EM": [3, 2]}), "Validation loss")
    report = finish(run, [0.02, 0.04] * 4)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": height}, color_scheme="dark")
        page.set_content(report)
        for words in ("EM beats SFT", "8 test learners", RULES[-1]):
            box = page.get_by_text(words).bounding_box()
            assert box["y"] + box["height"] < height
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert lightness(page.screenshot()) < 50 and lightness(page.locator("img").screenshot()) < 50


@pytest.mark.slow
@needs_chromium
def test_jupyterlab_sets_text_left_and_numbers_right(tmp_path, tiny_hub):
    alignments = "cells => [...new Set(cells.map(cell => getComputedStyle(cell).textAlign))]"
    with lab(tmp_path, "01_data", tiny_hub) as page:
        assert page.locator(".kmem .words, .kmem .long").evaluate_all(alignments) == ["left"]
        assert page.locator(".kmem .number").evaluate_all(alignments) == ["right"]
