import dis
import json
import re
from pathlib import Path

import pytest

from kmem.params import Params, read_profile, resolve
from kmem.run import cli, notebooks, preflight, settings
from kmem.support.errors import KmemError

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"k": 5}, "Did you mean 'K'"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"K": 0}, "K = 0"),
        ({"K": 2}, "rules_per_story"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"corpus": "absent.csv"}, "corpus: there is no file"),
        ({"profile": "quik"}, "The profiles are"),
        ({"lm2": "catalog"}, "needs an address"),
        ({"judge_url": "https://me:secret@localhost/v1"}, "no password or key"),
    ],
)
def test_bad_parameters_are_named(values, cause, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(KmemError, match=cause) as error:
        resolve(values)
    assert "secret" not in str(error.value)


def test_values_are_read_as_people_type_them():
    p = resolve({"learning_rate": "1e-5", "hints": "false", "K": "5", "ablate_K": "[4, 6]", "seed": None})
    assert (p.learning_rate, p.hints, p.K, p.ablate_K, p.seed) == (1e-5, False, 5, (4, 6), 0)


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yaml")), ids=lambda path: path.stem)
def test_a_profile_survives_the_trip_to_a_notebook(path):
    p = resolve(read_profile(str(path)))
    again = resolve(json.loads(p.model_dump_json()))
    assert repr(again) == repr(p)  # even 32 for 32.0 would change a stage's key


def test_each_set_of_parameters_has_its_own_folder():
    def name(**values):
        return settings.folder(resolve({"corpus": "koohii"} | values)).name

    assert [name(), name(K=5), name(corpus="sample"), name(processes=2)] == [
        "quick",
        "quick-K5",
        "quick-sample",
        "quick",
    ]
    assert name(lm1="one/model") != name(lm1="other/model")


def test_the_docs_list_every_parameter():
    assert cli.parameter_table() in (ROOT / "docs/parameters.md").read_text()


def test_a_misspelt_notebook_parameter_is_caught_each_time(monkeypatch):
    monkeypatch.setattr(notebooks, "_started", False)
    for _ in range(2):
        with pytest.raises(KmemError, match="Did you mean 'seed'"):
            notebooks.start("01_data", {"profile": "smoke", "sead": 1, "_hidden": 1, "kmem": json})


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_hold_no_output_and_shadow_no_parameter(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert cells[0]["metadata"]["tags"] == ["parameters"] and not any(cell["outputs"] for cell in cells)
    code = compile("\n".join("".join(cell["source"]) for cell in cells[1:]), path, "exec")
    assert not {i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"} & set(Params.model_fields)


def test_the_preflight_finds_what_would_stop_a_run_later(small, tmp_path):
    def refused(cause, **values):
        with pytest.raises(KmemError, match=re.escape(cause)):
            preflight.check(small.model_copy(update=values))

    (tmp_path / "typo.jinja").write_text("{{ meening }}")
    refused("'meening' is undefined", prompt=str(tmp_path / "typo.jinja"))
    refused("no config.json", lm1=str(tmp_path))
    huge = {"hidden_size": 16384, "num_hidden_layers": 1260, "intermediate_size": 53248, "vocab_size": 128256}
    (tmp_path / "config.json").write_text(json.dumps(huge))
    refused("needs about", lm1=str(tmp_path))
    refused("max_calls", lm2="a-model", lm2_url="http://127.0.0.1:9/v1", max_calls=10)
