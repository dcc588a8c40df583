"""Editing a copy of the package, as a researcher would, to see which stored results are outdated."""

import runpy
import shutil
import subprocess
import sys

import pytest

from kmem.support import files
from kmem.support.errors import KmemError

STAGES = ["engine.training", "engine.scoring", "engine.writing", "lm2", "evaluation.bertscore", "evaluation.metrics"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    copy = shutil.copytree(files.PACKAGE, tmp_path / "kmem", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(files, "PACKAGE", copy)
    return copy


def imported(package):
    """`fingerprint`, as a new process would have it."""
    return runpy.run_path(str(package / "support/sources.py"))["fingerprint"]


def keys(package):
    fingerprint = imported(package)
    return {stage: fingerprint(f"kmem.{stage}") for stage in STAGES}


def append(path, line="EDITED = True"):
    path.write_text(f"{path.read_text()}\n{line}\n")


@pytest.mark.parametrize(
    ("file", "outdated"),
    [
        ("engine/training.py", {"engine.training"}),
        ("engine/tree.py", {"engine.training", "engine.scoring", "engine.writing"}),
        ("backends/catalogue.py", {"lm2"}),
        ("output/figures.py", set()),
        ("tutor/deck.py", set()),
    ],
)
def test_an_edit_outdates_only_the_stages_that_depend_on_it(package, file, outdated):
    before = keys(package)
    append(package / file)
    assert {stage for stage, key in keys(package).items() if key != before[stage]} == outdated


def test_comments_and_docstrings_outdate_nothing_even_during_a_run(package):
    running = imported(package)
    before = running("kmem.engine.training")
    path = package / "engine/training.py"
    path.write_text(path.read_text().replace('"""', '"""Reworded. ', 1))
    append(path, "# a comment")
    assert running("kmem.engine.training") == imported(package)("kmem.engine.training") == before


@pytest.mark.parametrize("line", ["from . import mine", "from .mine import RATE", "import kmem.engine.mine"])
def test_a_module_of_your_own_counts(package, line):
    append(package / "engine/training.py", line)
    (package / "engine/mine.py").write_text("RATE = 1")
    before = imported(package)("kmem.engine.training")
    (package / "engine/mine.py").write_text("RATE = 2")
    assert imported(package)("kmem.engine.training") != before


@pytest.mark.parametrize("line", ["EDITED = True", "def half_typed("])
def test_code_that_is_edited_during_a_run_stops_it(package, line):
    running = imported(package)
    append(package / "engine/tree.py", line)
    with pytest.raises(KmemError, match="tree.py has changed"):
        running("kmem.engine.training")


PROGRAM = """
import json, sys
import pandas as pd
from kmem.backends.connection import Connection
from kmem.backends.machine import Machine
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.params import Params

reply = {"choices": [{"finish_reason": "stop", "message": {"content": json.dumps({"rules": ["Ask a question."]})}}]}
Connection.post = lambda *request: reply
p = Params(lm2="paid", lm2_url="http://127.0.0.1:1/v1")
machine = Machine.from_params(p)
stories = pd.DataFrame({"kanji": ["木"], "meaning": ["tree"], "keywords": [[]], "story": ["A tree."]})
LM1.from_params(p, machine).tune(stories, None, 0, "Training")
LM2.from_params(p, machine).propose(stories, 1)
print(*sorted(name.partition("/")[0] for name in machine.store.computed))
"""


@pytest.mark.slow
def test_edited_code_retrains_and_pays_for_nothing_twice(package, tiny_hub, monkeypatch):
    for name, value in tiny_hub.items():
        monkeypatch.setenv(name, value)

    def computed():
        done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=package.parent, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout.splitlines()[-1].split()

    assert computed() == ["lm2.answer", "reply", "training.adapter"]
    append(package / "output/figures.py")
    append(package / "tutor/deck.py")
    append(package / "engine/training.py", "# a comment")
    assert computed() == []
    for path in package.rglob("*.py"):
        append(path)
    assert computed() == ["lm2.answer", "training.adapter"]
