import dis
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from papermill.translators import translate_parameters

from kmem.params import Params
from kmem.run import cli, folder
from kmem.run.settings import read_profile, resolve
from kmem.support.errors import KmemError

ROOT = Path(__file__).parents[1]
RULES = ['Say "やった!" at the end.', r"Draw a \n shape, - not a line.", "3 things happen."]


def in_a_notebook(p):
    """The parameters that a notebook finds, once papermill has written them into a cell."""
    values = {}
    exec(translate_parameters("python3", "python", p.model_dump(mode="json")), {}, values)
    return resolve(values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"k": 5}, "Did you mean 'K'"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"K": 0}, "K = 0"),
        ({"K": 2}, "more than rules_per_story"),
        ({"K": 3}, "more than rules_per_story"),
        ({"ablate_K": "3,15"}, "more than rules_per_story"),
        ({"rules": "absent.txt"}, "rules: there is no file"),
        ({"rules": "Use a pun.\n" * 40}, "rules: there is no file"),
        ({"rules": ROOT / "params"}, "plain text"),
        ({"rules": ROOT / "results/table_03.csv"}, "plain text"),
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
    assert repr(in_a_notebook(p)) == repr(p)  # even 32 for 32.0 would change a stage's key


def folder_name(**values):
    return folder.of_run(resolve({"corpus": "koohii"} | values)).path.name


def test_each_set_of_parameters_has_its_own_folder():
    assert folder_name() == folder_name(processes=2) == "quick"
    assert folder_name(K=5) == "quick-K5"
    assert folder_name(corpus="sample") == "quick-sample"
    assert folder_name(lm1="one/model") != folder_name(lm1="other/model")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("{}\n{}\n{}", "utf-8"),
        ("1. {}\n2) {}\n 10.\t{}\n", "utf-8"),
        ("- {}\n* {}\n  • {}\n", "utf-8"),
        ("1. {}\r\n2. {}\r\n3. {}\r\n", "utf-8-sig"),
        ("• {}\r\n• {}\r\n• {}\r\n", "utf-16"),
        ("# Mine\n\n  {}  \n \t\n{}\n\n\n{}\n\n", "utf-8"),
    ],
)
def test_rules_are_read_from_a_file_as_people_type_it(tmp_path, text, encoding):
    (tmp_path / "rules.txt").write_bytes(text.format(*RULES).encode(encoding))
    p = resolve({"rules": tmp_path / "rules.txt"})
    assert (list(p.rules), p.K, p.rules_per_story) == (RULES, 3, 2)


@pytest.mark.parametrize(
    ("text", "values", "cause"),
    [
        ("1. Rhyme.\n2. Ask.\n3.  rhyme. ", {}, "'Rhyme.' twice"),
        ("Rhyme.\n\n", {}, "2 to 40 rules.*It has 1"),
        ("", {}, "rules.txt: the file is empty"),
        ("Rhyme.\nAsk.", {"K": 5}, "K is 5, but there are 2 rules"),
        ("Rhyme.\nAsk.", {"rules_per_story": 2}, "more than rules_per_story"),
    ],
)
def test_unusable_rules_are_refused(tmp_path, text, values, cause):
    (tmp_path / "rules.txt").write_text(text)
    with pytest.raises(KmemError, match=cause):
        resolve({"rules": tmp_path / "rules.txt"} | values)


def test_a_models_column_of_rules_serves_as_a_list():
    assert list(resolve({"rules": pd.Series(RULES)}).rules) == RULES


def test_a_profiles_own_k_gives_way_to_the_rules():
    assert resolve(read_profile("smoke") | {"rules": RULES}).K == 3


def test_rules_survive_the_trip_to_a_notebook_without_their_file(tmp_path):
    file = tmp_path / "rules.txt"
    file.write_text("\n".join([*RULES, "- 1. Then 2.", "- # marks a frame."]), encoding="utf-8")
    p = resolve({"rules": file, "K": "5"})
    file.unlink()
    assert p.rules[3:] == ("1. Then 2.", "# marks a frame.") and in_a_notebook(p) == p


def test_each_list_of_rules_has_its_own_folder(tmp_path):
    ten = [f"Use {n} words." for n in range(10)]  # as many as the profile's K
    names = {folder_name()}
    for rules in (ten, ten[::-1], [*ten[:9], "Rhyme."]):
        (tmp_path / "rules.txt").write_text("\n".join(rules))
        names.add(folder_name(rules=tmp_path / "rules.txt"))
        assert folder_name(rules=rules) in names
    assert len(names) == 4


def test_a_relative_path_is_found_in_the_project_from_its_notebooks(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "params", tmp_path / "params")
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "mine.csv").touch()
    monkeypatch.delenv("KMEM_PROJECT", raising=False)
    monkeypatch.chdir(tmp_path / "notebooks")
    assert Path(resolve({"my_stories": "mine.csv"}).my_stories).samefile(tmp_path / "mine.csv")


def test_the_docs_list_every_parameter():
    assert cli.parameter_table() in (ROOT / "docs/parameters.md").read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_hold_no_output_and_shadow_no_parameter(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert cells[0]["metadata"]["tags"] == ["parameters"] and not any(cell["outputs"] for cell in cells)
    code = compile("\n".join("".join(cell["source"]) for cell in cells[1:]), path, "exec")
    assigned = {i.argval for i in dis.get_instructions(code) if i.opname in ("STORE_NAME", "STORE_GLOBAL")}
    assert "run" in assigned
    assert [name for name in Params.model_fields if name in assigned] == []
