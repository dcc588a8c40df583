import pandas as pd
import pytest
import standins
from transformers import AutoTokenizer

from kmem.backends import hub
from kmem.engine import writing
from kmem.engine.tokens import Tokens
from kmem.params import Params
from kmem.prompts import Template


@pytest.fixture(params=["Llama's template", "SmolLM2"])
def tokenizer(request, tiny_hub):
    real = request.param == "SmolLM2"
    return AutoTokenizer.from_pretrained(
        hub.locate(Params().lm1).folder if real else standins.in_hub(tiny_hub, Params().lm1)
    )


def test_a_pair_is_the_chat_templates_own_exchange(tokenizer):
    prompt, story = "Story for 休: person, tree.", "A person rests."
    [(asked, told)] = Tokens(tokenizer).pairs([(prompt, story)])
    chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": story}]
    whole = tokenizer.apply_chat_template(chat, return_dict=False, date_string="26 Jul 2024")
    assert asked + told == whole[: len(asked + told)] and told[-1] == tokenizer.eos_token_id


def test_control_tokens_in_text_stay_text(tokenizer):
    tokens = Tokens(tokenizer)
    hostile = "a " + " ".join(tokenizer.all_special_tokens) + " <|start_header_id|> b"
    control = {n for n, token in tokenizer.added_tokens_decoder.items() if token.special}
    (bad, story), (plain, _) = tokens.pairs([(hostile, hostile), ("a b", "a b")])
    assert [n for n in bad if n in control] == [n for n in plain if n in control]
    assert not control & set(story[:-1]) and tokens.text(story) == hostile


def test_the_nudge_ends_when_the_words_are_named(tokenizer):
    tokens = Tokens(tokenizer)
    bias = writing.nudge(tokens, ["rest", "tree"], 3)
    half, whole, tree = tokens.plain(["I rest", "I rest by trees", " tree"])
    assert bias(half)[tokens.end] < 0 < bias(half)[tree[0]] and bias(whole) == {}


@pytest.mark.parametrize("prompt", ["short", "long"])
def test_template_syntax_in_text_stays_text(prompt):
    row = pd.DataFrame(
        {"kanji": ["休"], "meaning": ["{{ 7 * 7 }}"], "keywords": [["{0}", "{% if %}"]], "story": ["SECRET"]}
    )
    [text] = Template.load(prompt).for_stories(row)
    assert "{{ 7 * 7 }}" in text and "{0}, {% if %}" in text and "SECRET" not in text
