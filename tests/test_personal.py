"""What EM+ is told of a learner, and what it makes of that."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from test_em import setting as setting

from kmem.beyond import history, personal, plus, selection, steering
from kmem.evaluation import judge
from kmem.lm1 import LM1


def test_only_a_learners_own_earlier_stories_are_known(setting):
    _, data, lm1, _ = setting
    known = history.before(data)
    assert max(map(len, known)) == 10
    shown = history.shown(data.held_out, known, 3)
    for story, own, prompt in zip(data.held_out.itertuples(), known, lm1.template.for_stories(shown)):
        assert (own.learner == story.learner).all() and (own.date <= story.date).all()
        assert story.story not in prompt
        assert sum(text in prompt for text in own.story) == min(3, len(own))


def test_the_stories_shown_share_most_keywords_and_then_are_the_latest():
    def table(*rows):
        return pd.DataFrame(rows, columns=["kanji", "meaning", "keywords", "story"])

    own = table(("木", "tree", [], "a"), ("山", "hill", [], "b"), ("休", "rest", [], "c"), ("川", "river", [], "d"))
    [earlier] = history.shown(table(("休", "rest", ["person", "tree"], "")), [own], 2).earlier
    assert [story["story"] for story in earlier] == ["d", "a"]


def test_a_training_story_is_shown_only_others_by_its_learner(setting):
    train = setting[1].train
    taught = history.for_training(train, 3, 0)
    assert {0, 1, 3} <= set(taught.earlier.map(len))
    for row in taught.itertuples():
        others = set(train.story[train.learner == row.learner]) - {row.story}
        assert {story["story"] for story in row.earlier} <= others


def test_the_judges_example_is_not_the_one_that_icl_was_given(setting):
    p, data, _, _ = setting
    stories = history.every(data)
    cases = judge.cases(p, stories, stories.story).loc[stories.index]
    for _, own in cases.groupby("learner"):
        for previous, story, example in zip([None, *own.story], own.story, own.example):
            assert example["story"] in set(own.story) - {previous, story}


@pytest.mark.parametrize("seed", range(5))
def test_the_likeliest_sets_are_those_of_a_full_search(seed):
    chance = np.random.default_rng(seed).random(6)
    every = {on: np.where(on, chance, 1 - chance).prod() for on in product([False, True], repeat=6)}
    best = sorted(every, key=every.get, reverse=True)[:9]
    found = personal.likeliest_sets(list("abcdef"), chance, 9)
    assert [tuple(rule in rules for rule in "abcdef") for rules, _ in found] == best
    assert [weight for _, weight in found] == pytest.approx([every[on] for on in best])


def test_the_loss_is_the_mixture_of_each_sets_probability(setting):
    model = plus.fit(*setting)
    model = replace(model, p=model.p.model_copy(update={"rule_sets": 2}))
    story = setting[1].held_out[:1]
    [without], [with_it] = (model.lm1.score(story, [rules], "")[0] for rules in ([], model.texts[:1]))
    [nats] = personal.likelihood(model, story, np.array([[0.3, 0, 0, 0]]))["nats"]
    assert nats == pytest.approx(-np.logaddexp(np.log(0.7) + without, np.log(0.3) + with_it), abs=0.05)


def test_the_share_recovers_a_planted_one(setting, monkeypatch):
    """Showing any story saves 3 nats. A rule saves 1 where it is sure, which it is once a story is known."""
    _, data, _, lm2 = setting
    model = plus.fit(*setting)

    def score(_, stories, asked, label):
        shown = stories.earlier.map(len) > 0 if "earlier" in stories else np.zeros(len(stories))
        return -50 + 3 * np.asarray(shown) + np.array(list(map(len, asked))), np.ones(len(stories))

    def chances(model, stories, known, z):
        return np.array([[1 - 1e-9 if len(own) else 1e-9, 1e-9, 1e-9, 1e-9] for own in known])

    monkeypatch.setattr(LM1, "score", score)
    monkeypatch.setattr(personal, "chances", chances)
    stories = data.held_out[:2]
    z = personal.labels(model, lm2, stories)
    found = personal.share(model, stories, [data.train[:10]] * 2, z).set_index(["row", "metric"]).value
    assert found["knowing 3", "saved_by_stories"] == pytest.approx(4)
    assert found["knowing 3", "share_by_rules"] == pytest.approx(0.25)


def test_steering_does_not_select_with_its_own_reader(setting, monkeypatch):
    p, data, _, lm2 = setting
    model = plus.fit(*setting)
    checked = []

    def best(selector, lm1, stories, asked):
        checked.append(selector.p.checked)
        return pd.DataFrame({"text": "A story."}, stories.index)

    monkeypatch.setattr(selection.Selector, "best", best)
    own_words = replace(model, passes=[replace(model.kept, texts=list("abcd"))], iteration=0)
    for fitted in (model, own_words):
        steering.written(fitted, data.held_out, selection.Selector(p, lm2, data.train))
    assert checked == [p.checked, 0]


@pytest.mark.parametrize(
    ("earlier", "shown_first"),
    [("WHAT A DAY!!! THE COW ATE MY HAT!!!", str.upper), ("what a day... the cow ate my hat...", str.lower)],
)
def test_selection_prefers_a_usual_length_and_the_learners_style(setting, monkeypatch, earlier, shown_first):
    p, data, lm1, lm2 = setting
    usual = "a tired person came home late and had to rest for a day under the tree"
    drawn = pd.DataFrame({"row": 0, "story": ["Person, tree, rest.", usual, usual.upper()], "ended": True})
    monkeypatch.setattr(selection.Selector, "_candidates", lambda *_: drawn)
    monkeypatch.setattr(selection.Selector, "agreement", lambda *_: [[[0.8, 0.8, 0.8]] * 3])
    about = {"kanji": "休", "meaning": "rest", "keywords": ["person", "tree"]}
    row = pd.DataFrame([about | {"earlier": [about | {"story": earlier}]}])
    assert selection.Selector(p, lm2, data.train).best(lm1, row, [[]]).text[0] == shown_first(usual)


def test_the_measures_that_selection_optimises_are_marked():
    rows = {"SFT": pd.DataFrame()} | dict.fromkeys(["EM+", "SFT + history"], pd.DataFrame({"passed": []}))
    names = ["SFT", "EM+ minus SFT", "EM+ with history minus SFT", "SFT + history, cold"]
    scores = pd.DataFrame(product(names, ["bertscore_f1", "style_similarity", "loss"]), columns=["row", "metric"])
    marked = selection.marked(scores.assign(note=""), rows).note != ""
    assert marked.to_numpy().reshape(4, 3).tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 0]]
