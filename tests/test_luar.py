import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax
from standins import make_luar
from tokenizers import Tokenizer

from kmem.corpus import splits
from kmem.evaluation import luar, writers
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.scorer import Scorer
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
        for at in (f"encoder.layer.{n}" for n in range(6)):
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


def test_embeddings_match_the_steps_in_numpy(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(luar, "BATCH", 3)
    folder = make_luar(tmp_path / "luar", width=128)
    vectors = luar.embed(machine, luar.load(machine, folder), EPISODES, 12)
    np.testing.assert_allclose(vectors, [by_hand(folder, episode, 12) for episode in EPISODES], atol=1e-5)


def test_pickled_weights_give_the_same_vectors(machine, tiny, folder):
    tensors = {name: torch.from_numpy(array) for name, array in load_file(folder / luar.WEIGHTS).items()}
    torch.save(tensors, folder / luar.PICKLED)
    (folder / luar.WEIGHTS).unlink()
    vectors = [luar.embed(machine, luar.load(machine, str(name)), EPISODES, 12) for name in (tiny, folder)]
    np.testing.assert_array_equal(*vectors)


def test_no_episodes_and_empty_episodes(machine, tiny):
    model = luar.load(machine, tiny)
    assert luar.embed(machine, model, [], 12).shape == (0, 512)
    with pytest.raises(KmemError, match="no texts"):
        luar.embed(machine, model, [["One."], []], 12)


DENSE = "transformer.encoder.layer.1.output.dense.weight"


@pytest.mark.parametrize(
    ("start", "change"),
    [
        ("linear.bias", None),
        ("transformer.encoder.layer.0", None),
        ("transformer.encoder.layer.5", None),
        (DENSE, lambda array: array[:, :-1].copy()),
        ("linear", lambda array: array[:256]),
        (DENSE, lambda array: np.where(array == array.max(), np.nan, array)),
        (DENSE, np.zeros_like),
        (DENSE, lambda array: (array * 100).astype(np.int8)),
    ],
    ids=["no bias", "no first layer", "no last layer", "misshapen", "short head", "nan", "zeros", "integers"],
)
def test_a_missing_or_wrong_tensor_is_named(machine, folder, start, change):
    tensors = load_file(folder / luar.WEIGHTS)
    for name in [name for name in tensors if name.startswith(start)]:
        array = tensors.pop(name)
        if change:
            tensors[name] = change(array)
    save_file(tensors, folder / luar.WEIGHTS)
    with pytest.raises(KmemError, match=start):
        luar.load(machine, str(folder))


def test_an_extra_tensor_is_named(machine, folder):
    save_file(load_file(folder / luar.WEIGHTS) | {"attn_fn.weight": np.ones(3, np.float32)}, folder / luar.WEIGHTS)
    with pytest.raises(KmemError, match="attn_fn"):
        luar.load(machine, str(folder))


def test_another_tokenizer_of_the_same_size_is_refused(machine, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    words = [word for word, number in vocabulary.items() if 4 <= number < 50000]
    vocabulary.update(zip(words, np.roll([vocabulary[word] for word in words], 1).tolist()))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(KmemError, match="lacks RoBERTa's tokenizer"):
        luar.load(machine, str(folder))


def test_broken_folders_give_their_reason(machine, folder):
    def refused(cause):
        with pytest.raises(KmemError, match=cause):
            luar.load(machine, str(folder))

    (folder / "tokenizer.json").write_text("{}")
    refused("does not load")
    (folder / "tokenizer.json").unlink()
    refused("tokenizer")
    whole = (folder / luar.WEIGHTS).read_bytes()
    (folder / luar.WEIGHTS).write_bytes(whole[: len(whole) // 2])
    refused("does not load")
    (folder / luar.WEIGHTS).unlink()
    refused("neither")
    torch.save({"saved": datetime.date(2024, 1, 1)}, folder / luar.PICKLED)
    refused("more than tensors")
    torch.save([torch.ones(2)], folder / luar.PICKLED)
    refused("does not load")


def test_weights_that_overflow_give_no_number(machine, folder):
    tensors = load_file(folder / luar.WEIGHTS)
    tensors["linear.weight"] *= 1e30
    save_file(tensors, folder / luar.WEIGHTS)
    model = luar.load(machine, str(folder))
    with pytest.raises(KmemError, match="not finite"):
        luar.embed(machine, model, EPISODES, 12)


@pytest.mark.parametrize("failing", ["A short story.", "Another story."], ids=["baseline", "last writer"])
def test_a_failure_while_embedding_leaves_empty_cells_with_the_reason(small, machine, tiny, monkeypatch, failing):
    tokenizer = luar._tokenizer

    def short_of_memory(model):
        def tokenize(texts, **options):
            if failing in texts:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return tokenizer(model)(texts, **options)

        return tokenize

    monkeypatch.setattr(luar, "_tokenizer", short_of_memory)
    stories = splits.read("sample", machine.store).head(3)
    rows = {"SFT": writers.table(stories, ["One story."] * 3), "EM": writers.table(stories, ["Another story."] * 3)}
    scorer = Scorer(small.model_copy(update={"luar_mud": tiny}), machine, stories)
    measures = scorer.against(pd.Series("A short story.", stories.index), stories, rows)
    table = Scoreboard(stories, 100, 0).as_in_paper(measures, list(rows), scorer)
    cells = table[table.metric == "luar_mud"]
    assert cells.row.tolist() == ["SFT", "EM"]
    assert cells.value.isna().all() and cells.note.str.contains("out of memory").all()
    assert table[table.metric == "rouge1"].value.notna().sum() == 2
