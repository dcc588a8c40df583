import errno
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kmem.support import files
from kmem.support.errors import KmemError
from kmem.support.store import FORMAT, Store

VALUES = {
    "json": {"rules": ["休", "b"]},
    "array": np.arange(6.0).reshape(2, 3).T,
    "arrays": {"a": np.ones(2, bool), "b": np.arange(6.0).reshape(2, 3).T},
    "table": pd.DataFrame({"story": ["null", "=1"]}, [4, 7]),
}


def value(kind, other=None):
    return VALUES[kind]


@pytest.fixture
def store(cache):
    return Store(cache)


def assert_whole(found, kind):
    if kind == "table":
        pd.testing.assert_frame_equal(found, VALUES[kind])
    else:
        np.testing.assert_equal(found, VALUES[kind])


@pytest.mark.parametrize("kind", VALUES)
def test_a_result_is_computed_once_and_comes_back_whole(store, kind):
    for _ in range(2):
        assert_whole(store.get(value, kind), kind)
    assert len(store.computed) == 1


def test_the_key_follows_contents(store):
    for other in (VALUES["table"], VALUES["table"].copy(), VALUES["table"].assign(story=["null", "=2"])):
        store.get(value, "json", other)
    assert len(store.computed) == 2


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("which", ["result", "index"])
@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_a_damaged_file_is_computed_again(store, kind, which, damage):
    index = store.index(value, kind)
    result = store.fill(index, lambda: value(kind))
    path = index if which == "index" else result
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-9])
    else:
        path.unlink()
    assert_whole(store.get(value, kind), kind)
    assert len(store.computed) == 2


def test_no_index_gives_a_traceback_or_a_wrong_result(store):
    store.get(value, "json")
    index = store.index(value, "json")
    good = json.loads(index.read_bytes())
    wrong = [None, "", "..", "a/b", [], ["a"], {}, -1, float("nan")]
    records = [*wrong, *(good | {key: bad} for key in good for bad in wrong)]
    records += [{name: good[name] for name in good if name != key} for key in good]
    for content in [b"", b"\xff\xfe\x00", *(json.dumps(record).encode() for record in records)]:
        index.write_bytes(content)
        assert store.get(value, "json") == VALUES["json"]
        assert sum(store.seconds.values()) >= 0


def test_a_newer_format_is_refused_and_left_alone(store):
    newer = json.dumps({"format": FORMAT + 1})
    files.write(store.index(value, "json"), newer)
    with pytest.raises(KmemError, match="newer kmem"):
        store.get(value, "json")
    assert store.index(value, "json").read_text() == newer


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write(tmp_path / "table.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write(tmp_path / "table.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_two_processes_compute_a_stage_once(cache):
    code = """
import sys, time
from pathlib import Path
from kmem.support.store import Store

def slow():
    print("computing")
    time.sleep(2)
    return 7

print(Store(Path(sys.argv[1])).get(slow))
"""
    both = [subprocess.Popen([sys.executable, "-c", code, cache], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in both) == ["7\n", "computing\n7\n"]
