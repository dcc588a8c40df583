"""`kmem.score` and `kmem compare`, on runs that hold only what those read."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import kmem
from kmem.corpus import splits
from kmem.evaluation import intervals, writers
from kmem.evaluation.scoreboard import Scoreboard
from kmem.output import render, tables
from kmem.params import ASIDE
from kmem.prompts import Template
from kmem.run import cli, scores
from kmem.run.notebooks import SAMPLE_MARK, marked
from kmem.support import files


@pytest.fixture
def asked(small, tmp_path, monkeypatch):
    """The held-out table of a run in `one/`, and of its twin in `two/`, with the learners' own stories as `text`."""
    monkeypatch.chdir(tmp_path)
    stories = kmem.read_stories(splits.SAMPLE).head(3).assign(kanji=["-ung", "'tis", "休"])
    data = splits.Data(*[stories] * 7)
    measures = dict.fromkeys(("SFT", "EM"), {"rouge1": np.array([[1.0, 4.0]] * 3)})
    written = scores.contents(data, {"SFT": writers.table(stories, ["A story."] * 3)}, measures)
    written["run.json"] = json.dumps({"parameters": small.model_dump(exclude=ASIDE)})
    written["tables/table_02.csv"] = render.csv(marked(Scoreboard(stories, 100, 0).table(measures), small), False)
    written["tables/held_out.csv"] = render.csv(tables.held_out(stories, Template.load("short")), False)
    for run in ("one", "two"):
        for name, content in written.items():
            files.write(tmp_path / run / name, content)
    return pd.read_csv("one/tables/held_out.csv").assign(text=stories.story)


def test_words_that_the_csv_escaped_are_scored_and_the_notes_say_what_is_lacking(asked):
    table = kmem.score(asked, "one").query("metric == 'rouge1'")
    assert table.value.tolist() == [1, 0.75]
    assert set(table.note) == {f"{intervals.NO_INTERVAL}; {SAMPLE_MARK}"}


def test_a_later_notebooks_scores_replace_none_of_the_first(asked):
    data = splits.Data(*[asked] * 7)
    rows = {"EM+": writers.table(asked, ["A story."] * 3)}
    later = scores.contents(data, rows, {"EM+": {"rouge1": np.ones((3, 2))}}, "beyond")
    assert list(later) == ["scores/beyond_written.parquet", "scores/beyond_measures.parquet"]


def test_predictions_without_text_and_settings_that_would_be_ignored_are_refused(asked):
    with pytest.raises(kmem.KmemError, match="3 predictions have no text"):
        kmem.score(asked.assign(text=np.nan), "one")
    with pytest.raises(kmem.KmemError, match="3 predictions are lists"):
        kmem.score(asked.assign(text=[["A story."]] * 3), "one")
    with pytest.raises(kmem.KmemError, match="max_new_tokens is the run's own"):
        kmem.score(asked, "one", max_new_tokens=5)


def test_a_comparison_of_runs_on_the_sample_is_marked(asked, monkeypatch):
    drawn = []
    monkeypatch.setattr("kmem.output.figures.pdf", lambda plot: drawn.append(plot.figure) or b"")
    monkeypatch.setattr(sys, "argv", ["kmem", "compare", "one", "two"])
    cli.main()
    table = pd.read_csv("runs/comparisons/one_vs_two/table.csv")
    assert "EM minus EM of one" in set(table.row) and table.note.str.endswith(SAMPLE_MARK).all()
    assert drawn[0].get_supxlabel() == SAMPLE_MARK
