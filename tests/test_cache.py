import json
import shutil
import sys

import numpy as np

from kmem.run import cli
from kmem.support import files
from kmem.support.store import REPLIES, Store

KEY = "0123456789abcdef" * 2


def megabyte(seed):
    return np.random.default_rng(seed).random(125_000)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kmem_cache(monkeypatch, capsys, *options):
    monkeypatch.setattr(sys, "argv", ["kmem", "cache", *options])
    cli.main()
    return capsys.readouterr().out


def test_pruning_removes_stages_and_nothing_else(cache, monkeypatch, capsys):
    store = Store(cache)
    store.fill(cache / REPLIES / f"{KEY}.json", lambda: {"content": "paid for"})
    shutil.copytree(cache / REPLIES, cache / f"{REPLIES}.backup")
    others = {
        "koohii/koohii.rds": "the corpus",
        "notes.txt": "mine",
        "test_cache.megabyte/notes.txt": "mine",
        f"test_cache.megabyte/{KEY}.json": json.dumps({"format": 1, "file": "notes.txt", "seconds": 1}),
        f"another_program/{KEY}.json": json.dumps({"file": "data.bin"}),
        f"another_program/{KEY}.lock": "",
        f"another_program/{KEY}.checkpoint": "weights",
        "another_program/data.bin": "data",
        f"damaged/{KEY}.json": "{",
    }
    for name, content in others.items():
        files.write(cache / name, content)
    spared = contents(cache)
    for seed in range(3):
        store.get(megabyte, seed)
    files.write(cache / f"training.adapter/{KEY}.checkpoint", "weights")

    everything = contents(cache)
    assert "3.0 MB        3  test_cache.megabyte" in kmem_cache(monkeypatch, capsys)
    assert contents(cache) == everything

    assert "Removed 3.0 MB" in kmem_cache(monkeypatch, capsys, "--prune")
    assert contents(cache) == spared
    assert (store.get(megabyte, 0) == megabyte(0)).all()


def test_there_need_be_no_cache(cache, monkeypatch, capsys):
    assert "holds 0.0 MB" in kmem_cache(monkeypatch, capsys, "--prune")
    assert not cache.exists()
