import errno
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kmem.support import store
from kmem.support.errors import KmemError

VALUES = {
    "json": {"rules": ["休", "b"]},
    "array": np.arange(6.0).reshape(2, 3).T,
    "arrays": {"a": np.ones(2, bool)},
    "table": pd.DataFrame({"story": ["null", "=1"]}, [4, 7]),
}


@store.stage(version=1)
def value(kind, other=None):
    return VALUES[kind]


@pytest.mark.parametrize("kind", VALUES)
def test_a_result_is_computed_once_and_comes_back_whole(kind):
    assert [str(value(kind)), str(value(kind=kind))] == [str(VALUES[kind])] * 2
    assert len(store.computed) == 1


def test_the_key_follows_contents_and_version():
    for other in (VALUES["table"], VALUES["table"].copy(), VALUES["table"].assign(story=["null", "=2"])):
        value("json", other)
    store.Stage(value.compute, 2)("json", VALUES["table"])
    assert len(store.computed) == 3


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("which", ["file", "index"])
def test_a_truncated_file_is_computed_again(kind, which):
    value(kind)
    path = getattr(value, which)(kind)
    path.write_bytes(path.read_bytes()[:-9])
    assert str(value(kind)) == str(VALUES[kind]) and len(store.computed) == 2


def test_a_newer_format_is_refused_and_left_alone():
    value("json")
    value.index("json").write_text(newer := json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(KmemError, match="newer kmem"):
        value("json")
    assert value.index("json").read_text() == newer


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store.write(tmp_path / "table.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        store.write(tmp_path / "table.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_two_processes_compute_a_stage_once():
    code = "import time; from kmem import store\ndef slow(): print('computing'); time.sleep(2); return 7\n"
    command = [sys.executable, "-c", code + "print(store.stage(1)(slow)())"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in both) == ["7\n", "computing\n7\n"]
