"""Whole runs. `smoke` uses its real models; the others use tiny ones."""

import json
import sys

import nbformat
import pandas as pd
import pytest
import standins
import whole
from servers import llama_server, mock_server
from whole import KMEM, ROOT, call

from kmem.support import store
from publish import pages


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """A finished run, in a path with a space, beside a stray python3 kernel that cannot start."""
    folder = tmp_path_factory.mktemp("my project")
    (stray := folder / "jupyter/kernels/python3").mkdir(parents=True)
    (stray / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "stray", "language": "python"}))
    assert "model-written sample" in call(folder, *KMEM, "run", "smoke", env={"JUPYTER_PATH": str(folder / "jupyter")})
    return folder


def test_smoke_executes_every_notebook(smoke):
    whole.assert_complete(run := smoke / "runs/smoke")
    for name in whole.NOTEBOOKS:
        cells = nbformat.read(run / f"notebooks/{name}.ipynb", 4).cells
        assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
    assert all("model-written sample" in text for text in whole.tables(run).values())


def test_a_cell_is_empty_only_for_want_of_a_model(smoke):
    table, absent = (
        pd.read_csv(smoke / "runs/smoke/tables/table_02.csv"),
        whole.summary(smoke / "runs/smoke")["not_run"],
    )
    assert list(table.row.unique()) == ["ZS LM1", "ZS LM2", "SFT", "EM", "ICL"] and {"ZS LM2", "win_rate"} <= set(
        absent
    )
    assert (table.value.isna() == (table.row.isin(absent) | table.metric.isin(absent))).all()
    assert (table.low.isna() == table.value.isna()).all()
    assert table.set_index(["row", "metric"]).published["EM", "bertscore_f1"] == 0.121


def test_a_second_run_computes_nothing_and_needs_no_network(smoke):
    before = (whole.stages(smoke), whole.tables(smoke / "runs/smoke"), whole.summary(smoke / "runs/smoke")["seconds"])
    call(smoke, *KMEM, "run", "smoke", env={"HF_HUB_OFFLINE": "1"})
    assert before == (
        whole.stages(smoke),
        whole.tables(smoke / "runs/smoke"),
        whole.summary(smoke / "runs/smoke")["seconds"],
    )


def test_publishing_fills_the_pages_and_leaves_out_every_story_and_name(smoke):
    for name in pages.PAGES:
        store.write(smoke / name, (ROOT / name).read_bytes())
    call(smoke, sys.executable, "-m", "publish", "--full", "smoke", "--smaller", "smoke", env={"PYTHONPATH": str(ROOT)})
    results, sample = smoke / "results", pd.read_csv(ROOT / "kmem/data/sample.csv")
    assert (results / "table_02.csv").read_text() == whole.tables(smoke / "runs/smoke")["table_02.csv"]
    main, seeds = (
        pd.read_csv(results / name).query("row == 'EM minus SFT' and metric == 'loss'").value.tolist()
        for name in ("beyond.csv", "smaller/seeds.csv")
    )
    assert seeds[:1] == main and len(set(seeds)) == 3
    page = (smoke / "docs/results.md").read_text()
    assert all(f"{loss:.3f}" in page or f"{loss:.4f}" in page for loss in seeds)
    published = "".join(path.read_text() for path in results.glob("**/*.csv"))
    assert not [text for text in {*sample.story, *sample.learner} if text in published]


def test_bare_papermill_gets_its_own_folder_and_reuses_stages(smoke):
    papermill, before = (
        [sys.executable, "-m", "papermill", ROOT / "notebooks/03_em.ipynb", "k5.ipynb"],
        whole.stages(smoke),
    )
    call(smoke, *papermill, "-f", ROOT / "params/smoke.yaml", "-f", ROOT / "params/k5.yaml")
    assert len(pd.read_csv(smoke / "runs/smoke-K5/tables/table_03.csv")) == 5
    assert not [name for name in whole.stages(smoke).keys() - before if name.startswith(("class_", "lm1_adapters"))]
    assert "Did you mean 'seed'" in call(smoke, *papermill, "-p", "sead", 1, fails=True)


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
    """LM2 and the judge are behind a server. The corpus is a file of hostile text."""
    key, hostile = "sk-never-write-this-down", r" =1 <script>x</script> $a_b$ \end{ {{ 7 }} <|eot_id|>"
    stories = pd.read_csv(ROOT / "kmem/data/sample.csv")
    stories.assign(story=stories.story.str[:30] + hostile).to_csv(tmp_path / "corpus.csv", index=False)
    with llama_server() if real else mock_server() as chat, mock_server() as mock:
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
        values |= {"K": 3, "ablate_K": "3,4", "iterations": 1, "max_new_tokens": 24, "reply_tokens": 300}
        values |= {"candidates": 2, "checked": 0, "steer_kanji": 2, "planted_stories": 30, "plus_pool": 1}
        overrides = [word for pair in values.items() for word in ("-p", *pair)]
        keys = {f"KMEM_{role}_KEY": key for role in ("LM2", "JUDGE", "MODERATION")}
        said = call(tmp_path, *KMEM, "run", "paper", *overrides, env=tiny_hub | keys)
    whole.assert_complete(run := tmp_path / "runs/paper")
    assert said.index("expect up to") < said.index("Moderating") and whole.summary(run)["not_run"] == {}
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
