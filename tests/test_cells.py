"""Notebooks in one kernel: their parameters, their seconds, and what they show of a learner's stories."""

import json
import sys

import nbformat
import papermill
import pytest
from IPython.core.interactiveshell import InteractiveShell
from jupyter_client.manager import run_kernel
from papermill.translators import translate_parameters
from traitlets.config import Config
from whole import ROOT, call

from kmem.run import preflight, runner
from kmem.support.errors import KmemError
from kmem.tutor import kept

CELLS = nbformat.read(ROOT / "notebooks/03_em.ipynb", 4).cells
FIRST = next(cell.source for cell in CELLS if cell.cell_type == "code").replace('"quick"', '"smoke"')
START = 'import kmem\n\nrun = kmem.start("03_em", globals())\np = run.p'


@pytest.fixture
def run_cells(tmp_path, monkeypatch):
    """Runs cells in one IPython shell, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "check", lambda *_: None)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))

    def run(*cells):
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns

    return run


def injected(**values):
    return translate_parameters("python3", "python", values)


@pytest.mark.parametrize("before", [[], [FIRST, START, "n = len(p.profile)"]], ids=["first run", "later run"])
@pytest.mark.parametrize("first", [FIRST, 'profile = "smoke"', '# Parameters\nprofile = "smoke"'])
def test_a_misspelt_name_is_caught_until_its_line_is_deleted(run_cells, before, first):
    run_cells(*[cell.replace(FIRST, first) for cell in before], first + "\nsead = 1")
    for _ in range(2):
        with pytest.raises(KmemError, match="Did you mean 'seed'"):
            run_cells(START)
    assert run_cells(first, START)["p"].seed == 0


def test_a_misspelt_name_in_a_cell_of_its_own(run_cells):
    run_cells(FIRST, START)
    with pytest.raises(KmemError, match="Did you mean 'seed'"):
        run_cells("sead = 1", START)
    assert run_cells("seed = 1", START)["p"].seed == 1


def test_papermills_cell_adds_to_the_first(run_cells):
    most = injected(profile="smoke", K=5, corpus="sample", subsample=1.0, lm2="catalogue", ablate_K=[6])
    p = run_cells(FIRST + "\nepochs = 2", most, START)["p"]
    assert (p.K, p.epochs, p.ablate_K) == (5, 2, (6,))
    with pytest.raises(KmemError, match="Did you mean 'seed'"):
        run_cells(FIRST, injected(sead=1), START)


def test_a_parameter_goes_with_its_line(run_cells):
    assert run_cells(FIRST + "\nepochs = 2", START)["p"].epochs == 2
    assert run_cells(FIRST, START)["p"].epochs == 1


@pytest.mark.parametrize(
    "cells",
    [
        [FIRST + "\nepochs = 2", 'profile = "smoke"', START],
        [FIRST, "epochs = 2", START, FIRST, START],
        [FIRST, 'globals().update({"epochs": 2})', START],
        [FIRST, START, 'for epochs in (1, 2):\n    p = kmem.start("03_em", globals()).p'],
    ],
)
def test_a_parameter_is_never_ignored(run_cells, cells):
    assert run_cells(*cells)["p"].epochs == 2


def test_a_notebooks_own_variables_are_not_parameters_of_its_next_run(run_cells):
    analysis = 'n = 3\nrules = "Ask a question. Use a pun.".split(". ")\nselector = object()'
    assert run_cells(FIRST, START, analysis, FIRST, START)["p"].rules == ()


def test_seconds_do_not_add_up_across_runs(run_cells):
    work = "import time\nrun.machine.store.get(time.sleep, 0.1 + p.seed / 10)\nrun.finish()"
    run_cells(FIRST, START, work)
    run = run_cells(FIRST + "\nseed = 1", START, work)["run"]
    [seconds] = run.machine.store.seconds.values()
    assert json.loads((run.folder.path / "run.json").read_bytes())["seconds"] == round(seconds, 1)


SHOW_STORY = """
from types import SimpleNamespace
import ipywidgets
import pandas as pd
from kmem.run import private

story = "my secret story".upper()
private.table(SimpleNamespace(p=SimpleNamespace(my_stories="mine.csv")), pd.DataFrame({"story": [story]}))
private.live(lambda: ipywidgets.Textarea(story))
"""


@pytest.fixture
def own_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", "")
    runner._own_kernel(tmp_path)


def test_papermill_saves_no_story(tmp_path, own_kernel):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SHOW_STORY)])
    nbformat.write(notebook, tmp_path / "in.ipynb")
    papermill.execute_notebook(tmp_path / "in.ipynb", tmp_path / "out.ipynb", kernel_name="python3", language="python")
    saved = (tmp_path / "out.ipynb").read_text()
    assert "SECRET" not in saved
    assert saved.count("shown only when") == 2


def test_a_person_sees_their_stories_in_widgets_and_in_no_output(own_kernel):
    messages = []
    with run_kernel(kernel_name="python3") as client:
        client.execute_interactive(SHOW_STORY, allow_stdin=True, output_hook=messages.append, timeout=300)
    widgets = {m["content"]["comm_id"]: str(m["content"]) for m in messages if m["msg_type"] == "comm_open"}
    outputs = [m["content"]["data"] for m in messages if m["msg_type"] == "display_data"]
    shown = [widgets[output["application/vnd.jupyter.widget-view+json"]["model_id"]] for output in outputs]
    assert ["MY SECRET STORY" in state for state in shown] == [True, True]
    assert "SECRET" not in str(outputs)


@pytest.mark.slow
def test_the_learners_notebook_saves_none_of_their_stories(tmp_path, tiny_hub, own_kernel):
    (tmp_path / "mine.csv").write_text("kanji,meaning,keywords,story\n木,tree,tree,Why is a SECRET tree tall?\n")
    card = kept.Card(kanji="休", meaning="rest", keywords=["person", "tree"], story="A SECRET rest.", source="own")
    with kept.changing(tmp_path / "kept.json") as saved:
        saved.cards["休"] = card
    values = ["-f", ROOT / "params/smoke.yaml", "-p", "my_stories", "mine.csv", "-p", "learning_rate", 0.01]
    notebook = ROOT / "notebooks/07_your_stories.ipynb"
    call(tmp_path, sys.executable, "-m", "papermill", notebook, "out.ipynb", *values, env=tiny_hub)
    executed = (tmp_path / "out.ipynb").read_text()
    assert "2 cards" in executed
    assert "SECRET" not in executed
    assert not [path for path in tmp_path.glob("runs/**/*.json") if b"SECRET" in path.read_bytes()]
