import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import llama_server, says
from servers import mock as mock

from kmem import lm2
from kmem.backends import calls, endpoint, questions
from kmem.backends.chat import RULE_LENGTH, UNFINISHED, Chat, quote, shown
from kmem.evaluation import judge
from kmem.params import Params
from kmem.support.errors import KmemError

RULES = ["Keep it brief.", "Make a pun.", "Name a celebrity."]


def stories(count):
    keywords = [np.array(["person", "tree"])] * count  # as Parquet gives them back
    story = [f"Person {i} rests by a tree." for i in range(count)]
    return pd.DataFrame({"kanji": "休", "meaning": "rest", "keywords": keywords, "story": story})


def chat(server, **values):
    return Chat.from_params(Params(lm2="model", lm2_url=server.url, concurrency=1, **values))


def test_a_real_server_in_every_role(mock):
    with llama_server(context=4096) as server:
        real = lm2.load(Params(lm2="any", lm2_url=server.url, concurrency=1))
        questions.check(real.endpoint)
        assert len(set(real.propose(stories(1), 2))) == 2
        assert real.label(stories(1), RULES, 2).sum() <= 2
        assert len(real.rewrite(stories(1), RULES[:1])) <= RULE_LENGTH
        assert [len(row) for row in real.obeyed(stories(1), [RULES[:2]])] == [2]
        assert calls.served == {server.model}

        brief = chat(server, reply_tokens=16, lm2_temperature=0)
        assert "Paris" in brief.write(["What is the capital of France?"])[0]
        assert brief.write(["Tell a long story."])[0].endswith(UNFINISHED)
        with pytest.raises(KmemError, match="too long for the model's context"):
            brief.write(["word " * 5000])

        p = Params(judge="any", judge_url=server.url, judge_tokens=2, moderation_url=server.url)
        questions.check(endpoint.Endpoint.from_params(p, "judge"))
        table = judge.verdicts(p, stories(1).assign(example=None, ours="Rest.", theirs="Sleep."))
        assert table["first"].tolist() == ["unreadable"]
        with pytest.raises(KmemError, match="no such model or path"):
            questions.check(endpoint.Endpoint.from_params(p, "moderation"))


def test_propose_asks_again_for_the_missing_rules(mock):
    mock.script = [
        says({"rules": [RULES[0], "keep it  BRIEF", "word " * (RULE_LENGTH // 5)]}),
        says({"rules": [RULES[0], RULES[0]]}),
        says({"rules": RULES[1:]}),
    ]
    assert chat(mock).propose(stories(2), 3) == chat(mock).propose(stories(2), 3) == RULES
    assert len(mock.requests) == 3
    assert RULES[0] in mock.requests[1].prompt


def test_propose_gives_up_on_a_model_with_one_idea(mock):
    mock.script = [says({"rules": RULES[:1] * 2}), *[says({"rules": RULES[:1]})] * calls.TRIES]
    with pytest.raises(KmemError, match="Proposing"):
        chat(mock).propose(stories(2), 2)
    assert len(chat(mock).propose(stories(2), 2)) == 2


def test_labels_count_from_one_and_stay_in_range(mock):
    mock.script = [says({"rules": numbers}) for numbers in ([0], [1, 2, 3], [3, 1], [], [4], [2, 2])]
    assert chat(mock).label(stories(3), RULES, 2).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_a_story_that_is_always_refused_is_left_out_and_reported(mock, capsys):
    mock.answer = lambda request: "refusal" if "Person 1 " in request.prompt else None
    assert chat(mock).label(stories(4), RULES, 2).any(axis=1).tolist() == [True, False, True, True]
    assert "1 of 4 prompts got no good reply (1 refused)" in capsys.readouterr().out
    assert [len(row) for row in chat(mock).obeyed(stories(3), [RULES] * 3)] == [3, 0, 3]
    assert chat(mock).write(["Person 1 ", "Person 2 "])[0] == ""
    assert chat(mock).rewrite(stories(2), RULES) == ""
    mock.answer = lambda request: None
    assert chat(mock).label(stories(4), RULES, 2).any(axis=1).all()


def test_many_refusals_stop_the_labelling_early(mock):
    mock.answer = lambda request: "refusal"
    with pytest.raises(KmemError, match="4 refused"):
        chat(mock).label(stories(50), RULES, 2)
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
def test_no_unfinished_sentence_becomes_a_rule(mock, said, rule):
    mock.script = [says({"patterns": "", "rule": said})]
    assert chat(mock).rewrite(stories(2), RULES) == rule


def test_a_cut_off_text_is_marked_and_never_stored(mock):
    mock.answer = lambda request: says("Once upon", "length")
    assert chat(mock).write(["Write."]) == ["Once upon" + UNFINISHED]
    with pytest.raises(KmemError, match="reply_tokens"):
        chat(mock).rewrite(stories(2), RULES)
    mock.answer = lambda request: says(None, "length")  # all spent on reasoning
    with pytest.raises(KmemError, match="reply_tokens"):
        chat(mock).write(["Write."])


def test_obeyed_asks_only_about_stories_with_rules(mock):
    mock.script = [says({"follows": values}) for values in ([True], [True, False], [False])]
    assert chat(mock).obeyed(stories(3), [RULES[:2], [], RULES[2:]]) == [[True, False], [], [False]]
    assert len(mock.requests) == 3


def test_shown_prompts_are_those_sent_and_can_be_replaced(mock, tmp_path):
    chat(mock).label(stories(1), RULES, 3)
    assert shown(stories(2), RULES)["label"] == mock.requests[0].prompt
    assert all('"休"' in prompt for prompt in shown(stories(2), RULES).values())
    (tmp_path / "label.jinja").write_text("{{ most }} for {{ story }}")
    chat(mock, templates=str(tmp_path)).label(stories(1).assign(story="{{ 1 }}"), RULES, 3)
    assert mock.requests[-1].prompt == "3 for {{ 1 }}"


@given(st.lists(st.text() | st.sampled_from(["#", "###", "[RESULT]", "<|", "</s>", "\\", "\u2028"])).map("".join))
def test_quoted_text_is_one_line_without_markup_and_loses_nothing(text):
    quoted = quote(text)
    assert json.loads(quoted) == text
    assert len(quoted.splitlines()) == 1
    assert not any(markup in quoted for markup in ("###", "[RESULT]", "<|", "</s>"))
