import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import llama_server, ollama_server, rate_limited, says
from servers import mock as mock

from kmem.backends import calls, questions
from kmem.backends.chat import RULE_LENGTH, UNFINISHED, Chat, quote, shown
from kmem.backends.endpoint import Endpoint
from kmem.evaluation import judge
from kmem.params import Params
from kmem.support.errors import KmemError

RULES = ["Keep it brief.", "Make a pun.", "Name a celebrity."]


def stories(count):
    keywords = [np.array(["person", "tree"])] * count  # as Parquet gives them back
    story = [f"Person {i} rests by a tree." for i in range(count)]
    return pd.DataFrame({"kanji": "休", "meaning": "rest", "keywords": keywords, "story": story})


@pytest.fixture
def chat(mock, machine):
    def make(**values):
        usual = {"lm2": "model", "lm2_url": mock.url, "concurrency": 1}
        return Chat.from_params(Params(**usual | values), machine)

    return make


def test_a_real_server_in_every_role(chat, machine):
    with llama_server(context=4096) as server:
        real = chat(lm2_url=server.url)
        questions.check(real.endpoint)
        assert len(set(real.propose(stories(1), 2))) == 2
        assert real.label(stories(1), RULES, 2).sum() <= 2
        assert len(real.rewrite(stories(1), RULES[:1])) <= RULE_LENGTH
        assert [len(row) for row in real.complies(stories(1), [RULES[:2]])] == [2]
        assert machine.served == {server.model}

        brief = chat(lm2_url=server.url, reply_tokens=16, lm2_temperature=0)
        assert "Paris" in brief.write(["What is the capital of France?"])[0]
        assert brief.write(["Tell a long story."])[0].endswith(UNFINISHED)
        with pytest.raises(KmemError, match="too long for the model's context"):
            brief.write(["word " * 5000])

        p = Params(judge="any", judge_url=server.url, judge_tokens=2, moderation_url=server.url)
        questions.check(Endpoint.from_params(p, machine, "judge"))
        table = judge.verdicts(p, machine, stories(1).assign(example=None, ours="Rest.", theirs="Sleep."))
        assert table["first"].tolist() == ["unreadable"]
        with pytest.raises(KmemError, match="no such model or path"):
            questions.check(Endpoint.from_params(p, machine, "moderation"))


@pytest.mark.slow
def test_a_real_ollama_keeps_to_the_limit_and_cuts_no_prompt(chat, machine, tmp_path):
    with ollama_server(tmp_path, context=512) as server:
        real = chat(lm2=server.model, lm2_url=server.url, lm2_temperature=0)
        questions.check(real.endpoint)
        assert real.label(stories(1), RULES, 2).sum() <= 2
        assert [len(row) for row in real.complies(stories(1), [RULES[:2]])] == [2]
        assert machine.served == {server.model}
        with pytest.raises(KmemError, match="too long for the model's context.*OLLAMA_CONTEXT_LENGTH"):
            real.write(["word " * 700 + "What is the capital of France?"])

        brief = chat(lm2=server.model, lm2_url=server.url, reply_tokens=16, lm2_temperature=0)
        [text] = brief.write(["Tell a long story."])
        assert text.endswith(UNFINISHED) and len(text.split()) <= 17
        with pytest.raises(KmemError, match="no such model"):
            questions.check(chat(lm2="absent", lm2_url=server.url).endpoint)


@pytest.mark.parametrize("limits", [{}, {"reply_tokens": 500, "judge_tokens": 2000}])
def test_replies_that_0_1_0_paid_for_are_found(chat, machine, cache, limits):
    """0.1.0 stored them from the mock. With no call allowed, a changed prompt or key is an error."""
    shutil.unpack_archive(Path(__file__).parent / "from_0.1.0/replies.zip", cache)
    url = "http://127.0.0.1:41580/v1"
    old = chat(lm2_url=url, max_calls=0, **limits)
    assert old.propose(stories(2), 3) == RULES
    assert old.label(stories(1), RULES, 2).tolist() == [[1, 0, 1]]
    assert old.rewrite(stories(2), RULES) == "Use a rhyme."
    assert old.complies(stories(1), [RULES[:2]]) == [[True, False]]
    assert old.write(["Write."]) == ["A nap in the shade."]  # stored with its <think> block
    assert chat(lm2_url=url, max_calls=0, reply_tokens=8000).label(stories(1), RULES, 1).tolist() == [[0, 1, 0]]

    p = Params(judge="model", judge_url=url, moderation="model", moderation_url=url, max_calls=0, **limits)
    cases = stories(1).assign(example=None, ours="Rest.", theirs="Sleep.")
    assert judge.verdicts(p, machine, cases)["win"].tolist() == [1]
    moderation = Endpoint.from_params(p, machine, "moderation")
    assert questions.moderate(moderation, ["A nap.", "Now flagme."]).tolist() == [False, True]


def test_a_label_call_reserves_little_of_a_rate_limit(mock, chat):
    mock.answer = rate_limited(3000, 60)
    assert chat().label(stories(10), RULES, 2).any(axis=1).all()
    assert len(mock.requests) == 10


@pytest.mark.parametrize(
    "thinking",
    ["<think>\nName the tree.\n</think>\n\n", "Name the tree.</think>", " <think></think><think>Hm.</think>"],
)
def test_thinking_is_dropped_before_any_use(mock, chat, thinking):
    mock.script = [says(thinking), says(thinking + "A nap."), says(thinking + '{"rules": [2]}')]
    assert chat().write(["Write."]) == ["A nap."]
    assert chat().label(stories(1), RULES, 2).tolist() == [[0, 1, 0]]
    mock.answer = lambda request: says(thinking + "Once upon", "length")
    assert chat().write(["Go on."]) == ["Once upon" + UNFINISHED]


def test_unfinished_thinking_is_no_story_and_a_quoted_tag_is_no_thinking(mock, chat):
    mock.answer = lambda request: says("<think>Name the", "length")
    with pytest.raises(KmemError, match="reply_tokens"):
        chat().write(["Write."])
    mock.script = [says({"patterns": "", "rule": "End with </think>."})]
    assert chat().rewrite(stories(2), RULES) == "End with </think>."


def test_propose_asks_again_for_the_missing_rules(mock, chat):
    mock.script = [
        says({"rules": [RULES[0], "keep it  BRIEF", "word " * (RULE_LENGTH // 5)]}),
        says({"rules": [RULES[0], RULES[0]]}),
        says({"rules": RULES[1:]}),
    ]
    assert chat().propose(stories(2), 3) == chat().propose(stories(2), 3) == RULES
    assert len(mock.requests) == 3
    assert RULES[0] in mock.requests[1].prompt


def test_propose_gives_up_on_a_model_with_one_idea(mock, chat):
    mock.script = [says({"rules": RULES[:1] * 2}), *[says({"rules": RULES[:1]})] * calls.TRIES]
    with pytest.raises(KmemError, match="Proposing"):
        chat().propose(stories(2), 2)
    assert len(chat().propose(stories(2), 2)) == 2


def test_labels_count_from_one_and_stay_in_range(mock, chat):
    mock.script = [says({"rules": numbers}) for numbers in ([0], [1, 2, 3], [3, 1], [], [4], [2, 2])]
    assert chat().label(stories(3), RULES, 2).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_a_story_that_is_always_refused_is_left_out_and_reported(mock, chat, capsys):
    mock.answer = lambda request: "refusal" if "Person 1 " in request.prompt else None
    assert chat().label(stories(4), RULES, 2).any(axis=1).tolist() == [True, False, True, True]
    assert "1 of 4 prompts got no good reply (1 refused)" in capsys.readouterr().out
    assert [len(row) for row in chat().complies(stories(3), [RULES] * 3)] == [3, 0, 3]
    assert chat().write(["Person 1 ", "Person 2 "])[0] == ""
    assert chat().rewrite(stories(2), RULES) == ""
    mock.answer = lambda request: None
    assert chat().label(stories(4), RULES, 2).any(axis=1).all()


def test_many_refusals_stop_the_labelling_early(mock, chat):
    mock.answer = lambda request: "refusal"
    with pytest.raises(KmemError, match="4 refused"):
        chat().label(stories(50), RULES, 2)
    assert len(mock.requests) == 4 * calls.TRIES


@pytest.mark.parametrize(
    ("said", "rule"),
    [
        (" Use\na rhyme. ", "Use a rhyme."),
        ("...", ""),
        ("Use a rhyme. And then".ljust(RULE_LENGTH, "n"), "Use a rhyme."),
        ("Use a rhyme and".ljust(RULE_LENGTH, "d"), ""),
    ],
)
def test_no_unfinished_sentence_becomes_a_rule(mock, chat, said, rule):
    mock.script = [says({"patterns": "", "rule": said})]
    assert chat().rewrite(stories(2), RULES) == rule


def test_a_cut_off_text_is_marked_and_never_stored(mock, chat):
    mock.answer = lambda request: says("Once upon", "length")
    assert chat().write(["Write."]) == ["Once upon" + UNFINISHED]
    with pytest.raises(KmemError, match="reply_tokens"):
        chat().rewrite(stories(2), RULES)
    mock.answer = lambda request: says(None, "length")  # all spent on reasoning
    with pytest.raises(KmemError, match="reply_tokens"):
        chat().write(["Write."])


def test_complies_asks_only_about_stories_with_rules(mock, chat):
    mock.script = [says({"follows": values}) for values in ([True], [True, False], [False])]
    assert chat().complies(stories(3), [RULES[:2], [], RULES[2:]]) == [[True, False], [], [False]]
    assert len(mock.requests) == 3


def test_shown_prompts_are_those_sent_and_can_be_replaced(mock, chat, tmp_path):
    chat().label(stories(1), RULES, 3)
    prompts = shown(stories(2), RULES, chat().prompts, 3)
    assert prompts["label"] == mock.requests[0].prompt
    assert all('"休"' in prompt for prompt in prompts.values())
    (tmp_path / "label.jinja").write_text("{{ most }} for {{ story }}")
    chat(templates=str(tmp_path)).label(stories(1).assign(story="{{ 1 }}"), RULES, 3)
    assert mock.requests[-1].prompt == "3 for {{ 1 }}"


@given(st.lists(st.text() | st.sampled_from(["#", "###", "[RESULT]", "<|", "</s>", "\\", "\u2028"])).map("".join))
def test_quoted_text_is_one_line_without_markup_and_loses_nothing(text):
    quoted = quote(text)
    assert json.loads(quoted) == text
    assert len(quoted.splitlines()) == 1
    assert not any(markup in quoted for markup in ("###", "[RESULT]", "<|", "</s>"))
