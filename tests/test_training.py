import numpy as np
import pytest
import tiny
import torch

from kmem.engine import kernels, training
from kmem.support import progress

rng = np.random.default_rng(0)
PAIRS = [([1, 9, 9, n % 3, *rng.integers(3, 90, n % 4)], rng.integers(3, 90, 2 + n % 7).tolist()) for n in range(20)]


def without_dropout(family):
    model = tiny.new(family, "lora")
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    return model


def weights(model):
    return torch.cat([p.detach().flatten() for p in model.parameters() if p.requires_grad])


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt_neox", "sliding window"])
def test_training_matches_a_plain_loop(family, monkeypatch):
    ours, plain = without_dropout(family), without_dropout(family)
    start = weights(plain)
    monkeypatch.setitem(training.TOKENS, ours.device.type, 30)  # so that a batch takes several passes
    training.train(ours, PAIRS, 1e-2, 8, 1, seed=3)

    optimizer = torch.optim.AdamW([p for p in plain.parameters() if p.requires_grad], weight_decay=0.0)
    order = np.random.default_rng(3).permutation(20)
    for step in range(3):
        batch = [PAIRS[n] for n in order[8 * step : 8 * step + 8]]
        (-sum(tiny.plain_score(plain, *pair) for pair in batch) / sum(len(c) for _, c in batch)).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 3)
        optimizer.step()
        optimizer.zero_grad()
    assert (weights(ours) - weights(plain)).norm() < 0.005 * (weights(plain) - start).norm()


def test_the_gradient_through_dropout_is_right():
    base = torch.nn.Linear(5, 4).double().requires_grad_(False)

    def layer(x, A, B):
        torch.manual_seed(0)
        return kernels._Lora.apply(x, A, B, base, 2.0, 0.4)

    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((2, 3, 5), (2, 5), (4, 2))]
    assert torch.autograd.gradcheck(layer, inputs)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_pass_resumes_to_the_same_weights(tmp_path, monkeypatch, damaged):
    whole, checkpoint, steps = tiny.new("llama", "lora"), tmp_path / "checkpoint", []
    training.train(whole, PAIRS, 1e-2, 4, 1, 0)

    def advance(count):
        steps.append(count)
        if len(steps) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(progress, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        training.train(tiny.new("llama", "lora"), PAIRS, 1e-2, 4, 1, 0, checkpoint)
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    training.train(resumed := tiny.new("llama", "lora"), PAIRS, 1e-2, 4, 1, 0, checkpoint)
    assert steps[5:] == ([0, 4, 4, 4, 4, 4] if damaged else [12, 4, 4])
    assert torch.allclose(weights(resumed), weights(whole), atol=1e-6)
