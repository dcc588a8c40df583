import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import standins
from servers import fails
from servers import mock as mock

from kmem.corpus import splits
from kmem.params import Params
from kmem.run import estimates, models, preflight
from kmem.support.errors import KmemError


@pytest.mark.parametrize("check", [preflight.check, preflight.check_fit])
def test_what_would_stop_the_work_later_is_found(small, machine, tiny_hub, mock, tmp_path, check):
    def refused(cause, **values):
        with pytest.raises(KmemError, match=re.escape(cause)):
            check(small.model_copy(update=values), machine)

    (tmp_path / "typo.jinja").write_text("{{ meening }}")
    refused("'meening' is undefined", prompt=str(tmp_path / "typo.jinja"))
    refused("no config.json", lm1=str(tmp_path))
    huge = {"hidden_size": 16384, "num_hidden_layers": 1260, "intermediate_size": 53248, "vocab_size": 128256}
    (tmp_path / "config.json").write_text(json.dumps(huge))
    refused("needs about", lm1=str(tmp_path))

    weightless = shutil.copytree(standins.in_hub(tiny_hub, small.lm1), tmp_path / "weightless")
    Path(weightless, "model.safetensors").unlink()
    refused("no model.safetensors", lm1=str(weightless))
    refused("no model.safetensors", moderation=str(weightless))
    if check is preflight.check:
        refused("no model.safetensors", judge=str(weightless))

    refused("max_calls", lm2="a-model", lm2_url=mock.url, max_calls=10)
    refused("max_tokens", lm2="a-model", lm2_url=mock.url, max_tokens=10)
    assert mock.requests == []
    mock.answer = lambda request: fails(401, "invalid_api_key")
    refused("valid key", lm2="a-model", lm2_url=mock.url)


def test_a_run_names_its_device_and_a_fit_is_quiet(small, machine, capsys):
    preflight.check(small, machine)
    [line] = capsys.readouterr().out.splitlines()
    assert machine.device in line and machine.precision in line
    preflight.check_fit(small.model_copy(update={"judge": "never-used"}), machine)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("method", ["EM", "EM+"])
def test_a_fit_makes_nearly_the_calls_that_it_announced_and_no_more(small, machine, mock, capsys, method):
    remote = {"lm2": "a-model", "lm2_url": mock.url, "moderation": "none", "plus_pool": 2}
    p = small.model_copy(update=remote | {"corpus": ""})
    stories = splits.read("sample", machine.store)
    preflight.check_fit(p, machine, method, stories)
    announced = int(re.search(r"up to (\d+) calls", capsys.readouterr().out)[1])
    mock.requests.clear()
    models.fitted(method, p, machine, stories)
    assert 0.8 * announced < len(mock.requests) <= announced


def test_a_runs_calls_counted_by_hand():
    """Two held-out stories by one learner, and a hundred to train on."""
    stories = pd.DataFrame({"split": ["train"] * 100 + ["test"] * 2, "learner": "someone"})
    p = Params(K=4, ablate_K=(5,), iterations=1, fit_stories=30, plus_pool=2, checked=3, steer_kanji=2)
    calls = pd.DataFrame(estimates.of_run(p, stories, stories)).groupby("role").calls.sum()
    em = (4 + 100 + 4 + 30) + (5 + 100 + 5 + 30)  # proposals, labels, rewrites and the rules' fit
    evidence = 30 + 4 * 8  # the first rules' sample, and the exemplars
    plus = 8 + 3 * 100 + 4 + 30
    written = 2 + 2 * 2 + 3 * (2 * 2 + 4 * 2)  # ZS LM2, compliance, and candidates checked
    assert calls["lm2"] == em + evidence + plus + written + (10 + 2)
    assert calls["judge"] == 2 * 2 * 10
