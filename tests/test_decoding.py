import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kmem.engine import decoding
from kmem.engine.decoding import Request, generate

STOP = list(range(2, 12))  # many, so that rows finish at different times
prompts = st.lists(st.lists(st.integers(12, 15), min_size=1, max_size=9), min_size=1, max_size=9)


def written(model, requests, limit=14):
    generate(model, requests, STOP, limit)
    return [r.tokens for r in requests]


@pytest.mark.parametrize("family", [*tiny.FAST, "sliding window", "alibi"])
@settings(max_examples=4)
@given(prompts=prompts, rows=st.sampled_from([1, 3, 256]), adapter=st.sampled_from([None, "lora"]))
def test_greedy_text_equals_generate(family, prompts, rows, adapter):
    model = tiny.model(family, adapter)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(decoding.MOST_ROWS, model.device.type, rows)
        ours = written(model, [Request(prompt) for prompt in prompts])
    for prompt, tokens in zip(prompts, ours):
        ids = torch.tensor([prompt], device=model.device)
        theirs = model.generate(input_ids=ids, do_sample=False, max_new_tokens=14, eos_token_id=STOP)
        assert tokens == theirs[0, len(prompt) :].tolist()


@pytest.mark.parametrize("family", ["llama", "gpt2", "sliding window", "recurrent"])
@settings(max_examples=3)
@given(prompts=prompts, rows=st.sampled_from([1, 3, 256]))
def test_guidance_equals_two_plain_forward_passes(family, prompts, rows):
    model, unguided = tiny.model(family), list(range(40, 60))
    requests = [
        Request(ids, None, 1, None, ids[:2] * (n % 2), 2.0 * (n % 2), unguided) for n, ids in enumerate(prompts)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(decoding.MOST_ROWS, model.device.type, rows)
        written(model, requests, 6)
    for r in requests:
        for n, token in enumerate(r.tokens):
            own, plain = (
                model(torch.tensor([[*ids, *r.tokens[:n]]], device=model.device)).logits[0, -1].detach()
                for ids in (r.prompt, r.plain or r.prompt)
            )
            lead = own - plain
            lead[unguided] = lead[unguided].clamp(max=0)
            likely = own >= own.topk(decoding.TOP_K).values[-1]
            assert token == torch.where(likely, own + r.guidance * lead, -torch.inf).argmax()


def test_samples_follow_the_models_distribution():
    model = tiny.model("llama")
    drawn = np.ravel(written(model, [Request([1, 20], seed, 0.7) for seed in range(3000)], limit=1))
    logits = model(torch.tensor([[1, 20]], device=model.device)).logits[0, -1].detach().cpu() / 0.7
    logits[logits < logits.topk(decoding.TOP_K).values[-1]] = -torch.inf
    assert np.abs(np.bincount(drawn, minlength=tiny.VOCABULARY) / 3000 - logits.softmax(0).numpy()).max() < 0.025


def test_a_sample_does_not_depend_on_its_neighbours():
    model = tiny.model("llama")
    together = written(model, [Request([1, 20 + n % 3], n) for n in range(12)])
    assert together == [written(model, [Request([1, 20 + n % 3], n)])[0] for n in range(12)]
    assert len({*map(tuple, together)}) > 6


def test_a_bias_is_applied():
    assert written(tiny.model("llama"), [Request([1], bias=lambda t: {50 + len(t): 99.0})], 3) == [[50, 51, 52]]


def test_the_grouped_top_k_is_exact():
    logits = torch.randn(5, 49152, generator=torch.Generator().manual_seed(0))
    assert torch.equal(decoding._top(logits, 40)[1], logits.topk(40).indices)
