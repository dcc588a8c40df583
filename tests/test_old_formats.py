"""What 0.1.0 stored. `run.zip` has part of its smoke run, its model on the tiny LM1, and a reply in its cache."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import kmem
from kmem.backends.machine import Machine
from kmem.beyond import history
from kmem.lm2 import LM2
from kmem.run import cache as pruning
from kmem.run import preflight, settings
from kmem.tutor.suggestions import Tutor


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "from_0.1.0/run.zip", tmp_path)
    return tmp_path / "run"


def results(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in found.items() if not name.startswith((".parts", "earlier"))}


def test_a_model_loads_writes_and_is_saved_again(old, small, tmp_path):
    model = kmem.load(old, "EM+")
    assert list(model.rules.index) == list(model.h.columns) == [1, 2, 3, 4]
    assert model.keywords("休") == ["person", "tree"]
    story = model.write("rest", ["person", "tree"], rules=[2])
    assert story
    model.save(tmp_path / "saved")
    again = kmem.load(tmp_path / "saved")
    assert again.write("rest", ["person", "tree"], rules=[2]) == story
    pd.testing.assert_frame_equal(again.g, model.g)


def test_a_models_stories_and_prompt_survive_though_their_fields_are_gone(old, small, tmp_path):
    stored = json.loads((old / "model/model.json").read_bytes())["files"]
    assert "layout" in (old / "model" / stored["prompt"]).read_text()
    library = pd.read_parquet(old / "model" / stored["library"])
    kmem.load(old, "EM+").save(tmp_path / "saved")
    own = kmem.read_stories(pd.DataFrame([{"kanji": "木", "meaning": "tree", "story": "An oak."}]))
    for model in (kmem.load(old, "EM+"), kmem.load(tmp_path / "saved")):
        assert model.stories.story.tolist() == library.story.tolist()
        about = history.shown(Tutor(model).describe("休"), [own], model.p.plus_history)  # it was trained on none
        assert model.lm1.template.for_stories(about, [["Rhyme."]]) == ["Story for rest: person, tree.\nRhyme."]


def test_a_run_is_set_aside_whole_and_still_opens(old, small, tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "check", lambda *_: None)
    untouched = shutil.copytree(old, tmp_path / "untouched")
    mine = {"model/mine.safetensors": b"mine", "example/notes.txt": b"mine", "notebooks/09_mine.ipynb": b"{}"}
    for name, content in mine.items():
        (old / name).write_bytes(content)

    kmem.start("01_data", {"profile": "smoke", "run_dir": str(old)})
    [earlier] = old.glob("earlier/*")
    assert results(earlier) == results(untouched)
    assert results(old) == mine
    assert kmem.load(earlier, "EM+").texts == kmem.load(untouched, "EM+").texts

    table = kmem.compare([untouched, earlier]).query("row == 'EM' and metric == 'rouge1'")
    written = pd.read_csv(untouched / "tables/table_02.csv").query("row == 'EM' and metric == 'rouge1'")
    assert table.value.tolist() == [written.value.item(), written.value.item()]
    assert written.low.notna().all() and table.low.isna().all()  # from two learners


def test_a_paid_reply_is_used_even_after_pruning(old, cache, monkeypatch):
    monkeypatch.setattr("kmem.backends.connection.Connection", lambda *_: pytest.fail("It was asked for again"))
    p = settings.resolve({"lm2": "paid", "lm2_url": "http://127.0.0.1:1/v1"})
    about = {"kanji": "休", "meaning": "rest", "keywords": ["person", "tree"], "story": "A person rests by a tree."}
    pruning.prune(cache)
    rules = LM2.from_params(p, Machine.from_params(p)).propose(pd.DataFrame([about]), 2)
    assert rules == ["Ask a question.", "Use a pun."]
