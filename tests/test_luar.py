import datetime
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax
from standins import make_luar
from tokenizers import Tokenizer

from kmem.evaluation import luar
from kmem.support.errors import KmemError

EPISODES = [
    ["A person rests by a tree."],
    ["Sun and moon: 明!", "I left my umbrella by the gate again, and spent the whole evening in a damp coat."],
    ["Short.", "A person rests by a tree.", "Short."],
    [""],
]


def by_hand(folder, episode, tokens):
    """LUAR in NumPy, one unpadded text at a time."""
    w = {name: array.astype(float) for name, array in load_file(Path(folder, "model.safetensors")).items()}
    w = {name.removeprefix("transformer."): array for name, array in w.items()}
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer.enable_truncation(tokens)

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    def attend(q, k, v):
        return softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v

    means = []
    for text in episode:
        ids = tokenizer.encode(text).ids
        rows = {"word": ids, "position": 2 + np.arange(len(ids)), "token_type": 0}
        x = norm(sum(w[f"embeddings.{kind}_embeddings.weight"][i] for kind, i in rows.items()), "embeddings")
        for at in ("encoder.layer.0", "encoder.layer.1"):
            heads = (np.hsplit(dense(x, f"{at}.attention.self.{n}"), 2) for n in ("query", "key", "value"))
            mixed = np.hstack([attend(*head) for head in zip(*heads)])
            x = norm(x + dense(mixed, f"{at}.attention.output.dense"), f"{at}.attention.output")
            y = dense(x, f"{at}.intermediate.dense")
            x = norm(x + dense(y * (1 + erf(y / np.sqrt(2))) / 2, f"{at}.output.dense"), f"{at}.output")
        means.append(x.mean(0))
    vector = dense(attend(*[np.array(means)] * 3).max(0), "linear")
    return vector / np.linalg.norm(vector)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return make_luar(tmp_path_factory.mktemp("luar"))


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "luar")


def test_embeddings_match_the_steps_in_numpy(tmp_path, monkeypatch):
    monkeypatch.setattr(luar, "BATCH", 3)
    folder = make_luar(tmp_path / "luar", width=128)
    vectors = luar.embed(luar.load(folder), EPISODES, 12)
    np.testing.assert_allclose(vectors, [by_hand(folder, episode, 12) for episode in EPISODES], atol=1e-5)


def test_pickled_weights_give_the_same_vectors(tiny, folder):
    tensors = {name: torch.from_numpy(array) for name, array in load_file(folder / luar.WEIGHTS).items()}
    torch.save(tensors, folder / luar.PICKLED)
    (folder / luar.WEIGHTS).unlink()
    vectors = [luar.embed(luar.load(str(name)), EPISODES, 12) for name in (tiny, folder)]
    np.testing.assert_array_equal(*vectors)


def test_no_episodes_and_empty_episodes(tiny):
    assert luar.embed(luar.load(tiny), [], 12).shape == (0, 512)
    with pytest.raises(KmemError, match="no texts"):
        luar.embed(luar.load(tiny), [["One."], []], 12)


@pytest.mark.parametrize("tensor", ["linear.bias", "transformer.encoder.layer.1.output.dense.weight"])
def test_a_missing_tensor_is_named(folder, tensor):
    tensors = load_file(folder / luar.WEIGHTS)
    del tensors[tensor]
    save_file(tensors, folder / luar.WEIGHTS)
    with pytest.raises(KmemError, match=tensor):
        luar.load(str(folder))


def test_broken_folders_give_their_reason(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(KmemError, match="tokenizer"):
        luar.load(str(folder))
    (folder / luar.WEIGHTS).write_bytes(b"half a download")
    with pytest.raises(KmemError, match="does not load"):
        luar.load(str(folder))
    (folder / luar.WEIGHTS).unlink()
    with pytest.raises(KmemError, match="neither"):
        luar.load(str(folder))
    torch.save({"saved": datetime.date(2024, 1, 1)}, folder / luar.PICKLED)
    with pytest.raises(KmemError, match="more than tensors"):
        luar.load(str(folder))
