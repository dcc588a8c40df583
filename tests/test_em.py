from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny

from kmem import em, lm1, lm2, prompts
from kmem.backends.catalogue import Catalogue, entries, logits
from kmem.beyond import personal, selection
from kmem.corpus import splits
from kmem.engine import jobs
from kmem.evaluation import writers
from kmem.support import store


def test_no_held_out_story_reaches_training_rules_or_exemplars(small, monkeypatch):
    data, seen = splits.load(small), []

    def spy(owner, name, texts):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: seen.extend(texts(*args)) or real(*args))

    spy(jobs, "tune", lambda lm, pairs, *_: [text for pair in pairs for text in pair])
    spy(jobs, "write", lambda lm, asks, _: [ask.prompt for ask in asks if "Earlier" not in ask.prompt])
    for task in ("propose", "rewrite"):
        spy(Catalogue, task, lambda self, stories, _: stories.story)
    spy(selection, "agreement", lambda p, groups: [story for _, peers in groups for story in peers])
    for rows in (writers.paper, writers.ablations, writers.controls):
        rows(small, data)

    everything, whole = "\n".join(seen), splits.read(small)
    held_out = whole[whole.learner.isin([*data.validation.learner, *data.test.learner])].story
    assert all(story in everything for story in data.train.story)
    assert len(held_out) and not any(story in everything for story in held_out)


def test_rules_for_a_story_do_not_depend_on_it(small):
    data = splits.load(small)
    state, later = em.best(em.run(small, data, em.plus(small))), personal.later_stories(data)
    assert len(later) and (later.date.to_numpy() >= data.history.groupby("learner").date.max()[later.learner]).all()
    chances = [
        personal.chances(small, state.rules, state.traits, data.history, s, 10)
        for s in (later, later.drop(columns="story"))
    ]
    assert np.array_equal(*chances)
    assert np.allclose(
        personal.chances(small, state.rules, state.traits, data.history, later, 0), state.traits.cold_start(later.kanji)
    )


def test_the_e_step_is_equation_2(small):
    p, stories, rules = (
        small.model_copy(update={"precision": "float32"}),
        splits.load(small).train[:3],
        ["One.", "Two."],
    )
    scores, held = em.e_step(p, lm1.base(p), stories, rules), jobs.load(lm1.base(p))
    for i, k in np.ndindex(3, 2):
        [pair] = held.tokens.pairs(prompts.for_stories(p, stories[i : i + 1], [[rules[k]]]), [stories.story.iloc[i]])
        assert scores[i, k] == pytest.approx(tiny.plain_score(held.model, *pair).item() / len(pair[1]), abs=1e-4)


def test_rules_are_rewritten_in_order_and_bad_ones_keep_the_old_text(small, monkeypatch):
    data, answers, asked = splits.load(small), iter(["new a", "", "NEW A", "new d"]), []
    last = replace(em.initialise(small, data), rules=list("abcd"))
    monkeypatch.setattr(lm2, "rewrite", lambda p, stories, others: asked.append((stories, others)) or next(answers))
    scores = np.random.default_rng(0).random((len(data.train), 4))
    rules, record = em.rewrite_rules(small, data, last, scores)
    assert rules == ["new a", "b", "c", "new d"] and [r["outcome"][:4] for r in record] == [
        "rewr",
        "kept",
        "kept",
        "rewr",
    ]
    assert [others for _, others in asked][:2] == [["b", "c", "d"], ["new a", "c", "d"]]
    assert list(asked[2][0].index) == list(pd.Series(scores[:, 2], data.train.index).nlargest(8).index)


def test_the_pool_keeps_the_rules_on_which_learners_differ(small, monkeypatch):
    rng = np.random.default_rng(0)
    learner, kanji = np.indices((20, 20)).reshape(2, -1)
    train = pd.DataFrame({"learner": learner.astype(str), "kanji": kanji.astype(str)})
    chances = {"by kanji": kanji % 2, "by learner": learner % 2, "by chance": 0.5 + 0 * kanji, "by a few": learner < 3}
    monkeypatch.setattr(lm2, "propose", lambda p, stories, count: list(chances)[:count])
    monkeypatch.setattr(lm2, "label", lambda *_: rng.random((400, 4)) < 0.1 + 0.8 * np.array([*chances.values()]).T)
    p = small.model_copy(update={"K": 2})
    assert em.first_rules(p, train) == ["by kanji", "by learner"]
    assert em.first_rules(p, train, em.Method(pool=2)) == ["by learner", "by a few"]


def test_early_stopping_keeps_the_best_iteration(small, monkeypatch):
    losses = iter([5.0, 4.0, 3.0, 3.5, 1.0])
    monkeypatch.setattr(lm1, "loss", lambda *_: next(losses))
    passes = em.run(small.model_copy(update={"iterations": 9}), splits.load(small))
    assert len(passes) == 4 and em.best(passes) is passes[2] and (passes[2].z.sum(1) == 3).all()


def test_an_adapter_does_not_depend_on_what_ran_before(small, monkeypatch, tmp_path):
    data = splits.load(small)
    alone = writers.sft(small, data).adapter
    monkeypatch.setattr(store, "root", tmp_path / "other")
    em.run(small, data)
    assert writers.sft(small, data).adapter == alone  # files are named by their contents


def test_selection_never_returns_a_training_story_or_a_rule(small, monkeypatch):
    data = splits.load(small)
    row, copy = data.train[:1], data.train.story.iloc[0]
    named = f"{row.meaning.iloc[0]} {' '.join(row.keywords.iloc[0])}"
    for drawn, expected in [
        ([copy.upper(), "Nothing."], ["Nothing.", False]),
        (["No.", named], [named, True]),
        ([copy] * 2, ["", False]),
        ([f"{named}. ask a question!", "No."], ["No.", False]),
    ]:
        monkeypatch.setattr(lm1, "draw", lambda *_, drawn=drawn: [(text, True) for text in drawn])
        assert (
            selection.best(small, lm1.base(small), row, [["Ask a question."]], data.library).iloc[0].tolist()
            == expected
        )


def test_the_real_classifier_finds_the_planted_styles():
    from sklearn.metrics import roc_auc_score

    sample = pd.read_csv(splits.SAMPLE)
    truth, rule = sample.styles.str.get_dummies(";"), {entry["id"]: text for text, entry in entries().items()}
    assert roc_auc_score(truth, logits(sample.story.tolist(), [rule[style] for style in truth])) > 0.85
    assert len(sample) >= 800 and sample.learner.nunique() >= 60 and sample.kanji.nunique() >= 120
    assert len(entries()) >= 40 and not set(sample.story) & {s for e in entries().values() for s in e["examples"]}
