"""Whole runs, on tiny random models unless they are marked slow."""

import json
import re
import shlex
import shutil
import sys

import nbformat
import pandas as pd
import pytest
import standins
import whole
from servers import llama_server, mock_server, rate_limited
from whole import KMEM, ROOT, call

import kmem
from kmem.support import files
from publish import pages

PAPERMILL = [sys.executable, "-m", "papermill"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_hub):
    """A finished run of `smoke` under the name `quick`, in a path with a space, beside a kernel that cannot start."""
    folder = tmp_path_factory.mktemp("my project")
    call(folder, *KMEM, "init", ".")
    smoke = (ROOT / "params/smoke.yaml").read_text().replace("profile: smoke", "profile: quick")
    (folder / "params/quick.yaml").write_text(smoke + "learning_rate: 0.01\nluar_crud: none\nluar_mud: none\n")
    (stray := folder / "jupyter/kernels/python3").mkdir(parents=True)
    (stray / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "stray", "language": "python"}))
    said = call(folder, *KMEM, "run", env=tiny_hub | {"JUPYTER_PATH": str(folder / "jupyter")})
    assert "model-written sample" in said
    return folder


def test_a_run_executes_every_notebook(project):
    whole.assert_complete(run := project / "runs/quick")
    for name in whole.NOTEBOOKS:
        cells = nbformat.read(run / f"notebooks/{name}.ipynb", 4).cells
        assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
    unmarked = {name for name, text in whole.tables(run).items() if "model-written sample" not in text}
    assert unmarked == {"table_07_published.csv", "table_07_published.tex"}
    assert [path.stem for path in run.glob("figures/*.png") if not path.with_suffix(".csv").exists()] == ["figure_01"]


def test_a_cell_is_empty_only_for_want_of_a_model(project):
    table = pd.read_csv(project / "runs/quick/tables/table_02.csv")
    absent = whole.summary(project / "runs/quick")["not_run"]
    assert list(table.row.unique()) == ["ZS LM1", "ZS LM2", "SFT", "EM", "ICL"]
    assert {"ZS LM2", "win_rate"} <= set(absent)
    assert (table.value.isna() == (table.row.isin(absent) | table.metric.isin(absent))).all()
    assert table.set_index(["row", "metric"]).published["EM", "bertscore_f1"] == 0.121


def test_two_test_learners_give_no_interval_and_no_verdict_on_a_difference(project):
    claims = pd.read_csv(project / "runs/quick/tables/claims.csv")
    assert pd.read_csv(project / "runs/quick/tables/table_02.csv").low.isna().all()
    assert set(claims.verdict[claims.comparison.str.contains(" minus ")]) <= {"no verdict", "not measured"}
    assert claims.verdict[0] == "no verdict"


def test_a_second_run_computes_nothing(project, tiny_hub):
    run = project / "runs/quick"
    before = whole.stages(project), whole.tables(run), whole.summary(run)["seconds"]
    call(project, *KMEM, "run", env=tiny_hub)
    assert before == (whole.stages(project), whole.tables(run), whole.summary(run)["seconds"])
    assert not (run / "earlier").exists()


def test_the_learners_own_stories_score_1_in_any_order(project, small, monkeypatch):
    monkeypatch.chdir(project)
    theirs = pd.read_parquet("runs/quick/scores/held_out.parquet").story
    asked = pd.read_csv("runs/quick/tables/held_out.csv")
    assert "story" not in asked
    mine = asked.assign(text=asked.id.map(theirs)).sample(frac=1, random_state=0)
    found = kmem.score(mine, "runs/quick").set_index(["row", "metric"]).value
    known = pd.read_csv("runs/quick/tables/table_02.csv").set_index(["row", "metric"]).value
    for metric in ("bertscore_f1", "rouge1", "style_similarity", "length_ratio"):
        assert found["mine", metric] == pytest.approx(1, abs=2e-3)
        assert found["mine minus SFT", metric] == pytest.approx(1 - known["SFT", metric], abs=2e-3)
    for wrong, message in [
        (mine[1:], "1 predictions are missing"),
        (pd.concat([mine, mine[:1]]), "repeat an id"),
        (mine.assign(kanji="亜"), "for another kanji"),
        (asked, "no `text` column"),
    ]:
        with pytest.raises(kmem.KmemError, match=message):
            kmem.score(wrong, "runs/quick")


def test_an_edited_loop_in_notebook_3_gives_the_model_that_notebook_4_scores(project, tiny_hub):
    notebook = nbformat.read(project / "notebooks/03_em.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace(
            "    z = traits.top(scores, p.rules_per_story)", "    z = traits.top(scores, 1)"
        )
    nbformat.write(notebook, project / "edited.ipynb")
    for path in ("edited.ipynb", "notebooks/04_eval.ipynb"):
        call(project, *PAPERMILL, path, "out.ipynb", "-p", "run_dir", "runs/edited", env=tiny_hub)
    assert pd.read_csv(project / "runs/edited/tables/table_03.csv").share_of_stories.sum() == pytest.approx(1, abs=1e-4)
    table = kmem.compare([project / "runs/quick", project / "runs/edited"]).query("metric == 'loss'")
    loss = table.set_index(["run", "row"]).value
    assert loss["edited", "SFT"] == loss["quick", "SFT"] and loss["edited", "EM"] != loss["quick", "EM"]
    assert loss["edited", "EM minus EM of quick"] == pytest.approx(loss["edited", "EM"] - loss["quick", "EM"], abs=1e-4)


def test_bare_papermill_gets_its_own_folder_and_reuses_stages(project, tiny_hub):
    papermill, before = [*PAPERMILL, "notebooks/03_em.ipynb", "k5.ipynb"], whole.stages(project)
    call(project, *papermill, "-f", "params/quick.yaml", "-f", "params/k5.yaml", env=tiny_hub)
    assert len(pd.read_csv(project / "runs/quick-K5/tables/table_03.csv")) == 5
    assert any(name.startswith("training.") for name in before)
    assert not [name for name in whole.stages(project).keys() - before if name.startswith(("encoders.", "training."))]
    assert "Did you mean 'seed'" in call(project, *papermill, "-p", "sead", 1, fails=True)


def test_every_example_in_the_library_page_runs(project, tiny_hub):
    """It comes last, since it prunes the cache."""
    sample = pd.read_csv(ROOT / "kmem/data/sample.csv").groupby("learner").head(5).head(50)
    sample.drop(columns="styles").to_csv(project / "stories.csv", index=False)
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / "docs/library.md").read_text(), re.DOTALL | re.MULTILINE)
    script = ["import subprocess"]
    for language, code in blocks:
        command = re.sub(r"^kmem", shlex.join(KMEM), code.replace("./run_all.sh", "kmem run"), flags=re.MULTILINE)
        script.append(code if language == "python" else f"subprocess.run(['sh', '-ec', {command!r}], check=True)")
    call(project, sys.executable, "-c", "\n".join(script), env=tiny_hub)

    rules = (project / "my_rules.txt").read_text().splitlines()
    assert pd.read_csv(project / "runs/mine/tables/table_03.csv").text.tolist() == rules
    assert (pd.read_csv(project / "which_rule.csv")[list("12345")].sum(axis=1) == 3).all()
    assert "mine minus SFT" in (project / "runs/comparisons/mine_on_quick/table.csv").read_text()
    assert (project / "runs/comparisons/quick_vs_mine/figure.png").read_bytes().startswith(b"\x89PNG")
    assert not whole.stages(project)


@pytest.mark.slow
def test_smoke_on_its_real_models_and_publishing_it(tmp_path):
    call(tmp_path, *KMEM, "run", "smoke")
    whole.assert_complete(tmp_path / "runs/smoke")
    for name in pages.PAGES:
        files.write(tmp_path / name, (ROOT / name).read_bytes())
    shutil.copytree(ROOT / "results/confirmed", tmp_path / "results/confirmed")  # a study that it leaves alone
    offline = {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    call(tmp_path, sys.executable, "-m", "publish", "--full", "smoke", "--smaller", "smoke", env=offline)
    results, sample = tmp_path / "results", pd.read_csv(ROOT / "kmem/data/sample.csv")
    for name in ("table_02.csv", "seeds.csv", "claims.csv", "medians.csv", "steering.csv", "planted.csv"):
        assert (results / name).read_text() == whole.tables(tmp_path / "runs/smoke")[name]
    assert set(pd.read_csv(results / "generated.csv").writer) == {"EM", "EM+"}
    main, seeds = (
        pd.read_csv(results / name).query("row == 'EM minus SFT' and metric == 'loss'").value.tolist()
        for name in ("beyond.csv", "smaller/seeds.csv")
    )
    assert seeds[:1] == main and len(set(seeds)) == 3
    page = (tmp_path / "docs/results.md").read_text()
    assert all(f"{loss:.3f}" in page or f"{loss:.4f}" in page for loss in seeds)
    published = "".join(path.read_text() for path in results.glob("**/*.csv"))
    assert not [text for text in {*sample.story, *sample.learner} if text in published]


@pytest.mark.slow
@pytest.mark.parametrize("name", whole.NOTEBOOKS)
def test_a_notebook_runs_alone_under_bare_papermill(tmp_path, tiny_hub, name):
    call(
        tmp_path,
        *PAPERMILL,
        ROOT / f"notebooks/{name}.ipynb",
        "out.ipynb",
        "-f",
        ROOT / "params/smoke.yaml",
        env=tiny_hub,
    )
    assert whole.summary(tmp_path / "runs/smoke")["notebooks"] == [name]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "failed in cell [3], which begins `1 / 0`"),
        ("import os; os.kill(os.getpid(), 9)", "was killed, most likely for memory"),
        ("import sys; sys.exit(0)", "stopped before its last cell"),
    ],
)
def test_a_failed_notebook_fails_the_run(tmp_path, tiny_hub, code, message):
    call(tmp_path, *KMEM, "init", ".")
    notebook = nbformat.read(path := tmp_path / "notebooks/01_data.ipynb", 4)
    notebook.cells.insert(2, nbformat.v4.new_code_cell(code))
    nbformat.write(notebook, path)
    said = call(tmp_path, *KMEM, "run", "smoke", env=tiny_hub, fails=True)
    assert "01_data.ipynb" in said and message in said and "Traceback" not in said


def test_a_bad_parameter_is_refused_before_torch_loads(tmp_path):
    said = call(tmp_path, sys.executable, "-X", "importtime", "-m", "kmem", "run", "-p", "K", 0, fails=True)
    assert "K = '0'" in said and "| torch" not in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["mock", "llama.cpp"])
def test_the_paper_profile_runs_with_only_names_addresses_and_scale_changed(tmp_path, tiny_hub, real):
    """LM2, the judge and moderation are behind servers that limit the rate. The corpus is a file of hostile text."""
    key, hostile = "sk-never-write-this-down", r" =1 <script>x</script> $a_b$ \end{ {{ 7 }} <|eot_id|>"
    stories = pd.read_csv(ROOT / "kmem/data/sample.csv")
    stories.assign(story=stories.story.str[:30] + hostile).to_csv(tmp_path / "corpus.csv", index=False)
    with llama_server() if real else mock_server() as chat, mock_server() as mock:
        mock.answer = rate_limited(tokens=1000, window=2)
        if not real:
            chat.answer = rate_limited(tokens=20_000, window=1)
        values = {
            "lm1": standins.make_llama(tmp_path / "llama"),
            "luar_crud": standins.make_luar(tmp_path / "crud"),
            "luar_mud": standins.make_luar(tmp_path / "mud", seed=1),
            "lm2_url": chat.url,
            "judge_url": chat.url,
            "judge_tokens": 2,
            "moderation_url": mock.url,
            "corpus": "corpus.csv",
            "run_dir": "runs/paper",
        }
        values |= {"block_learners": 10, "block_stories": 30, "train_stories": 8, "init_learners": 3, "exemplars": 2}
        values |= {"K": 4, "ablate_K": "5,6", "iterations": 1, "max_new_tokens": 24, "reply_tokens": 300}
        values |= {"candidates": 2, "checked": 0, "steer_kanji": 2, "planted_stories": 30, "plus_pool": 1}
        overrides = [word for pair in values.items() for word in ("-p", *pair)]
        keys = {f"KMEM_{role}_KEY": key for role in ("LM2", "JUDGE", "MODERATION")}
        said = call(tmp_path, *KMEM, "run", "paper", *overrides, env=tiny_hub | keys)
    whole.assert_complete(run := tmp_path / "runs/paper")
    assert said.index("expect up to") < said.index("Moderating") and whole.summary(run)["not_run"] == {}
    if not real:
        sent = [json.dumps(request.body) for request in (*chat.requests, *mock.requests)]
        announced = int(re.search(r"expect up to ([\d,]+) calls", said)[1].replace(",", ""))
        assert len(set(sent)) <= announced + 3 and len(set(sent)) < len(sent)  # some were refused, and sent again
    table = pd.read_csv(run / "tables/table_02.csv")
    assert set(table.metric[table.value.isna()]) == ({"win_rate"} if real else set())  # it gives no verdict
    assert "&lt;script&gt;" in (report := (run / "report.html").read_text()) and "<script" not in report
    assert key not in said and not [
        f for f in (tmp_path / "runs").rglob("*") if f.is_file() and key.encode() in f.read_bytes()
    ]


@pytest.mark.slow
def test_hanzi_and_vocabulary_run_as_kanji_do(tmp_path, tiny_hub):
    words = {"们": "人;门", "说": "言;兑", "饭": "食;反", "好": "女;子", "Handschuh": "Hand;Schuh", "окно": ""}
    rows = [
        (
            f"学生{n}",
            word,
            f"意思{k}",
            parts,
            f"第{n}天,我看见{parts.replace(';', '和')}在一起" + "很久" * ((n + k) % 4),
        )
        for n in range(12)
        for k, (word, parts) in enumerate(words.items())
    ]
    pd.DataFrame(rows, columns=["learner", "kanji", "meaning", "keywords", "story"]).to_csv(tmp_path / "words.csv")
    call(tmp_path, *KMEM, "run", "smoke", "-p", "corpus", "words.csv", "-p", "run_dir", "out", env=tiny_hub)
    whole.assert_complete(tmp_path / "out")
    scores = pd.read_csv(tmp_path / "out/tables/beyond.csv").set_index(["row", "metric"]).value
    assert scores["retrieval", "rouge1"] > 0.5 and scores["template", "keyword_coverage"] == 1


@pytest.mark.slow
def test_two_processes_do_all_of_lm1s_work_before_the_notebooks_run(tmp_path, tiny_hub):
    said = call(tmp_path, *KMEM, "run", "smoke", "-p", "processes", 2, "-p", "device", "cpu", env=tiny_hub)
    whole.assert_complete(tmp_path / "runs/smoke")
    assert re.findall(r"computed (\d+) stages", said) == ["0"] * len(whole.NOTEBOOKS)
