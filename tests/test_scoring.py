import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kmem
from kmem.engine import scoring, tree
from kmem.support.errors import KmemError

# Few distinct tokens make many shared prefixes, repeats, and pairs that are prefixes of others.
token = st.integers(0, 3) | st.integers(0, tiny.VOCABULARY - 1)
stems = st.sampled_from([[], [5] * 7, [5] * 7 + [6] * 40])
pair = st.tuples(
    st.builds(list.__add__, stems, st.lists(token, min_size=1, max_size=6)), st.lists(token, min_size=1, max_size=9)
)
CASES = [(f, a) for f in tiny.FAST | tiny.SLOW for a in (None, "lora") if (f, a) != ("recurrent", "lora")]
CASES += [("llama", adapter) for adapter in ("dora", "head", "prompt")]


def assert_plain(model, pairs, scores):
    with torch.no_grad():
        for (prompt, continuation), score in zip(pairs, scores, strict=True):
            assert abs(score - tiny.plain_score(model, prompt, continuation).item()) < 1e-4 * len(continuation)


@pytest.mark.parametrize(("family", "adapter"), CASES)
@settings(max_examples=8)
@given(pairs=st.lists(pair, min_size=1, max_size=14), size=st.sampled_from([16, 70, 2048]))
def test_scores_equal_a_plain_forward_pass(family, adapter, pairs, size):
    model = tiny.model(family, adapter)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(scoring.TOKENS, model.device.type, size)
        patch.setattr(scoring, "PAIRS", 9)
        assert_plain(model, pairs, kmem.loglikelihood(model, pairs))


@pytest.mark.parametrize("family", tiny.FAST | tiny.SLOW)
def test_the_tree_serves_only_what_it_can(family):
    with torch.no_grad():
        assert tree.serves(tiny.model(family), 30) == (family in tiny.FAST)


def test_a_shared_prefix_is_computed_once():
    model, seen = tiny.new("llama"), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.append(ids[0].numel()))
    pairs = [([7] * 300 + [n], [1, 2, 3]) for n in range(40)]
    assert_plain(tiny.model("llama"), pairs, kmem.loglikelihood(model, pairs))
    assert sum(seen) < 600  # of 12,160


def test_the_model_is_left_as_it_was():
    model, pairs = tiny.new("llama", "lora").train(), [([1, 2], [3, 4])]
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    scores = kmem.loglikelihood(model, pairs)
    assert all(layer.training and "forward" not in vars(layer) for layer in model.modules())
    assert model.config._attn_implementation == "sdpa"
    assert all(torch.equal(before[name], weight) for name, weight in model.state_dict().items())
    assert_plain(model.eval(), pairs, scores)  # so dropout was off


def test_disabled_merged_and_changed_adapters_are_respected():
    model, pairs = tiny.new("llama", "lora"), [([1, 2], [3, 4]), ([1, 2], [3, 5, 6])]
    with model.disable_adapter():
        assert_plain(tiny.model("llama"), pairs, kmem.loglikelihood(model, pairs))
    for name, weight in model.named_parameters():
        weight.data *= 2 if "lora_B" in name else 1
    assert_plain(model, pairs, kmem.loglikelihood(model, pairs))
    model.merge_adapter()
    assert_plain(model, pairs, kmem.loglikelihood(model, pairs))


def test_bfloat16_is_close_to_float32():
    pairs = [([1, 2, n], list(range(n, n + 20))) for n in range(20)]
    low = kmem.loglikelihood(tiny.new("llama", "lora").bfloat16(), pairs)
    assert np.abs(low - kmem.loglikelihood(tiny.model("llama", "lora"), pairs)).mean() / 20 < 0.05


def test_empty_input_arrays_and_tensors():
    model = tiny.model("llama")
    assert kmem.loglikelihood(model, []).shape == (0,)
    scores = kmem.loglikelihood(model, [([1], []), (np.array([1, 2]), torch.tensor([3])), ((1, 2), (3,))])
    assert scores[0] == 0 and scores[1] == scores[2] < 0


@pytest.mark.parametrize(
    ("pair", "cause"),
    [(([], [1]), "at least one token"), (([1], [96]), "vocabulary"), (([1] * 1100, [1]), "reads 1024")],
)
def test_bad_pairs_are_refused(pair, cause):
    with pytest.raises(KmemError, match=cause):
        kmem.loglikelihood(tiny.model("gpt2"), [pair])
