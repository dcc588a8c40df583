"""kmem replaces only what it wrote, and loses no finished or edited result."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from whole import ROOT

import kmem
from kmem import params
from kmem.evaluation import intervals
from kmem.run import models, preflight, runner
from kmem.support import files
from kmem.support.errors import KmemError


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The run's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "check", lambda *_: None)
    return tmp_path / "out"


@pytest.fixture
def model(tmp_path, small, monkeypatch):
    """A stored model stands in for a fitted one."""
    shutil.unpack_archive(Path(__file__).parent / "from_0.1.0/run.zip", tmp_path / "stored")
    model = replace(kmem.load(tmp_path / "stored/run", "EM+"), name="EM")
    monkeypatch.setattr(models, "fitted", lambda *_: model)
    return model


def start(notebook="04_eval", **values):
    return kmem.start(notebook, {"profile": "smoke", "run_dir": "out"} | values)


def evaluate(run, value=0.5):
    """Write Table 2 in two parts."""
    for row, number in (("SFT", 0.25), ("EM", value)):
        cells = pd.DataFrame([{"row": row, "metric": "rouge1", "value": number, "note": ""}])
        run.table("table_02", cells.reindex(columns=intervals.COLUMNS), row)


def finished(model=None, value=0.5, **values):
    if model:
        run = start("03_em", **values)
        run.keep(model)
        run.data("threshold", pd.DataFrame({"threshold": [model.threshold]}))
        run.finish()
    run = start(**values)
    if model:
        run.model("EM")
    evaluate(run, value)
    run.finish()


def results(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in found.items() if not name.startswith((".parts", "earlier"))}


def test_the_same_run_again_changes_nothing(out, model):
    finished(model)
    before = results(out)
    finished(model)
    assert results(out) == before
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("change", ["parameter", "code", "lost fingerprint"])
def test_an_outdated_run_moves_whole_and_still_opens(out, model, tmp_path, monkeypatch, capsys, change):
    mine = {name: b"mine" for name in ("model/a.safetensors", "em_model/a.parquet", "a.jinja", "tables/a.csv")}
    for name, content in mine.items():
        files.write(out / name, content)
    finished(model)
    before = results(out)
    if change == "code":
        monkeypatch.setattr(files, "PACKAGE", shutil.copytree(files.PACKAGE, tmp_path / "upgraded"))
        (files.PACKAGE / "output/figures.py").write_text("")
    if change == "lost fingerprint":
        (out / ".parts/fingerprint").unlink()
    run = start(seed=1) if change == "parameter" else start()

    [earlier] = out.glob("earlier/*")
    assert str(earlier) in capsys.readouterr().out
    assert results(out) == mine
    assert results(earlier) | mine == before
    evaluate(run, 0.75)
    run.finish()
    assert json.loads((out / "run.json").read_bytes())["notebooks"] == ["04_eval"]
    assert kmem.load(earlier).texts == model.texts
    assert kmem.compare([earlier, out]).query("row == 'EM'").value.tolist() == [0.5, 0.75]


@pytest.mark.parametrize("change", ["result", "model"])
def test_an_edited_notebook_keeps_the_run_that_it_changes(out, model, change):
    finished(model)
    before = results(out)
    if change == "model":
        finished(replace(model, threshold=0.9), 0.75)
    else:
        finished(model, 0.75)
    [earlier] = out.glob("earlier/*")
    assert results(earlier) == before
    assert kmem.compare([earlier, out]).query("row == 'EM'").value.tolist() == [0.5, 0.75]


def test_a_new_model_leaves_nothing_that_was_made_from_the_old(out, model):
    finished(model)
    unfinished = start("05_clustering")
    unfinished.model("EM")
    start("03_em").keep(replace(model, threshold=0.9))
    assert {name.partition("/")[0] for name in results(out)} == {"em_model"}
    with pytest.raises(KmemError, match="model has changed"):
        unfinished.finish()


def test_a_rerun_that_is_cut_short_loses_no_finished_table(out):
    finished()
    before = results(out)
    start().table("table_02", pd.DataFrame({"row": ["SFT"]}), "Its first part")
    start(seed=1)
    [earlier] = out.glob("earlier/*")
    assert results(earlier) == before


def test_edited_files_are_kept_in_one_copy_of_the_run(out, model, tmp_path):
    finished(model)
    before = results(out)
    (out / "tables/table_02.tex").write_text("my caption")
    (out / "report.html").write_text("my notes")
    (tmp_path / "linked.csv").write_text("my numbers")
    (out / "tables/threshold.csv").unlink()
    (out / "tables/threshold.csv").symlink_to(tmp_path / "linked.csv")
    edited = results(out)
    finished(model)
    [earlier] = out.glob("earlier/*")
    assert results(earlier) == edited
    assert results(out) == before
    assert (tmp_path / "linked.csv").read_text() == "my numbers"


@pytest.mark.parametrize("name", ["report.html", "model/prompt.jinja", "em_model/model.json", "tables/table_02.csv"])
def test_a_file_of_the_users_is_refused(out, name):
    files.write(out / name, "mine")
    with pytest.raises(KmemError, match="is not kmem's"):
        finished()
    assert results(out) == {name: b"mine"}


def test_a_refused_run_moves_nothing(out):
    finished()
    files.write(out / "model/prompt.jinja", "mine")
    before = results(out)
    with pytest.raises(KmemError, match="is not kmem's"):
        start(seed=1)
    assert results(out) == before


def test_a_run_that_lost_its_folder_writes_nothing(out):
    first = start()
    start(seed=1)
    with pytest.raises(KmemError, match="taken over"):
        evaluate(first)
    assert not results(out)


def test_a_run_inside_the_templates_folder_does_not_outdate_itself(out):
    finished(templates=".")
    finished(templates=".")
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("content", ["", '{"items": [', "[]", "null", "{}", '{"items": 1, "stages": "x"}'])
def test_a_damaged_record_leaves_its_notebook_unfinished(out, model, content):
    finished(model)
    (out / ".parts/03_em.json").write_text(content)
    finished()
    assert json.loads((out / "run.json").read_bytes())["notebooks"] == ["04_eval"]
    finished(model)
    assert json.loads((out / "run.json").read_bytes())["notebooks"] == ["03_em", "04_eval"]


@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_a_damaged_model_file_is_reported_and_a_notebook_fits_it_again(out, model, damage):
    finished(model)
    for path in sorted(out.glob("em_model/*")):
        if damage == "cut":
            path.write_bytes(path.read_bytes()[:-9])
        else:
            path.unlink()
        with pytest.raises(KmemError, match="is damaged|no fitted EM"):
            kmem.load(out)
        assert start().model("EM").texts == model.texts


@pytest.mark.parametrize("folder", ["saved", "stored/run/model"], ids=["format 2", "format 1"])
def test_no_model_json_gives_a_traceback(model, tmp_path, folder):
    model.save(tmp_path / "saved")
    path = tmp_path / folder / "model.json"
    good = json.loads(path.read_bytes())
    wrong = [None, [], {}, ["x"], {"x": [1]}, -1, 99]
    records = [*wrong, *(good | {key: bad} for key in good for bad in wrong)]
    records += [{name: good[name] for name in good if name != key} for key in good]
    records += [good | {"files": {role: good["files"][role] for role in good["files"] if role != "book"}}]
    for record in records:
        path.write_text(json.dumps(record))
        try:
            loaded = kmem.load(path.parent)
        except KmemError:
            continue
        assert loaded.rules.text.tolist() == model.texts
        assert loaded.h.equals(model.h) and loaded.g.equals(model.g)


def test_saving_keeps_another_model_and_refuses_a_users_file(model, tmp_path):
    model.save(tmp_path / "saved")
    model.save(tmp_path / "saved")
    replace(model, threshold=0.9).save(tmp_path / "saved")
    [earlier] = tmp_path.glob("saved/earlier/*")
    assert [kmem.load(folder).threshold for folder in (earlier, tmp_path / "saved")] == [model.threshold, 0.9]

    files.write(tmp_path / "mine/adapter_model.safetensors", "mine")
    with pytest.raises(KmemError, match="left alone"):
        model.save(tmp_path / "mine")
    assert results(tmp_path / "mine") == {"adapter_model.safetensors": b"mine"}


CELLS = [
    'profile = "quick"',
    'import kmem\nrun = kmem.start("01_data", globals())',
    'from kmem.run import private\nprivate.table(run, kmem.read_stories(run.p.my_stories)[["story"]])',
    "run.finish()",
]


@pytest.fixture
def wheel(out, tmp_path, monkeypatch):
    """An installed package with one small notebook, and an empty folder to work in."""
    package = tmp_path / "site-packages/kmem"
    shutil.copytree(ROOT / "params", package / "params")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    notebook.cells[0].metadata.tags = ["parameters"]
    notebook.metadata.language_info = {"name": "python"}
    files.write(package / "notebooks/01_data.ipynb", nbformat.writes(notebook))
    monkeypatch.setattr(params, "PACKAGE", package)
    monkeypatch.setattr(runner, "NOTEBOOKS", ["01_data"])
    for name in ("JUPYTER_PATH", "KMEM_CHECKED", "KMEM_PROJECT"):
        monkeypatch.setenv(name, "")
    out.mkdir()
    monkeypatch.chdir(out)


def test_a_wheel_runs_into_this_folder_and_again_from_inside_it(wheel, out, tmp_path):
    (tmp_path / "mine.csv").write_text("kanji,meaning,keywords,story\n木,tree,tree,MY SECRET STORY\n")
    values = {"run_dir": ".", "my_stories": str(tmp_path / "mine.csv")}
    runner.run(["smoke"], values)
    assert not [name for name, content in results(out).items() if b"SECRET" in content]
    executed = out / "notebooks/01_data.ipynb"
    executed.write_text(executed.read_text().replace("run.finish()", "1 / 0"))
    runner.run(["smoke"], values)
    assert "1 / 0" not in executed.read_text()
    [kept] = out.glob("earlier/*/notebooks/01_data.ipynb")
    assert "1 / 0" in kept.read_text()


@pytest.mark.parametrize("mine", ["notebooks/01_data.ipynb", "params/quick.yaml"])
def test_a_refused_run_dir_is_left_as_it_was(wheel, out, mine):
    files.write(out / mine, "")
    before = set(out.rglob("*"))
    with pytest.raises(KmemError, match="run_dir"):
        runner.run([], {"run_dir": ".", "corpus": "sample"})
    assert set(out.rglob("*")) == before
