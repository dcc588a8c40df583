import ast
import inspect
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
import tiny
from whole import ROOT

from kmem import em, traits
from kmem.backends.machine import Machine
from kmem.beyond import controls, personal, plus, selection
from kmem.corpus import splits
from kmem.engine import loading
from kmem.evaluation import bertscore, evidence, writers
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.support import keywords
from kmem.support.store import Store


@pytest.fixture
def setting(small, machine):
    """What `em.fit` takes."""
    return small, splits.load(small, machine), LM1.from_params(small, machine), LM2.from_params(small, machine)


def first_model(p, data, lm1, lm2):
    return em.initialise(p, data, lm1, lm2, em.first_rules(p, data.train, lm2))


def test_no_held_out_story_reaches_training_rules_or_another_learners_prompt(setting, machine, monkeypatch):
    p, data, lm1, lm2 = setting
    seen, icl_prompts = [], []
    index, write = Store.index, LM1.write

    def spy(store, stage, *args):
        if stage.__name__ == "adapter":
            seen.extend(text for pair in args[1] for text in pair)
        elif stage.__name__ == "answer" and args[1] != "label":
            seen.extend(args[2].story)
        elif stage is bertscore.agreements:
            seen.extend(story for _, *sides in args[1] for side in sides for story in side)
        elif stage.__name__ == "texts":
            seen.extend(ask.prompt for ask in args[1] if ask.prompt not in icl_prompts)
        return index(store, stage, *args)

    def spy_on_icl(self, stories, asked=None):
        if "earlier" in stories:
            icl_prompts.extend(self.template.for_stories(stories, asked))
        return write(self, stories, asked)

    monkeypatch.setattr(Store, "index", spy)
    monkeypatch.setattr(LM1, "write", spy_on_icl)
    stories, sft = data.held_out, writers.sft(lm1, data, p.iterations)
    model, model_plus = em.fit(*setting), plus.fit(*setting)
    selector = selection.Selector(p, lm2, data.train)
    writers.cold_start(controls.shuffled(model, data), stories)
    writers.other_switches(model, stories)
    writers.icl(sft, data, p.iterations)
    controls.with_history(lm1, data, p)
    controls.retrieval(selector, machine, stories)
    nothing = [stories.head(0)] * len(stories)
    personal.written(model_plus, selector, stories, nothing, personal.labels(model_plus, lm2, stories))

    everything, whole = "\n".join(seen), splits.read("sample", machine.store)
    held_out = whole[whole.learner.isin([*data.validation.learner, *data.test.learner])].story
    assert all(story in everything for story in data.train.story)
    assert len(held_out) and not any(story in everything for story in held_out)

    # ICL alone is shown a held-out story: its learner's latest before the one that it must write.
    assert len(icl_prompts) == len(stories)
    for row, prompt in zip(stories.itertuples(), icl_prompts):
        earlier = stories[(stories.learner == row.learner) & (stories.date < row.date)].sort_values("date")
        assert [story for story in whole.story if story in prompt] == earlier.story.tail(1).tolist()


def test_notebook_3s_loop_is_algorithm_1_as_the_library_has_it():
    cells = nbformat.read(ROOT / "notebooks/03_em.ipynb", 4).cells
    [loop] = [cell.source for cell in cells if cell.source.startswith("models = [first]")]
    in_notebook = ast.unparse(ast.parse(loop)).replace("em.", "").replace("reader", "lm2").replace("rewritten", "rules")
    [function] = ast.parse(inspect.getsource(em.iterate)).body
    assert in_notebook == "\n".join(map(ast.unparse, function.body[2:-1]))


def test_em_plus_with_every_departure_off_is_em(setting):
    p, *rest = setting
    off = {"plus_pool": 1, "plus_gain": False, "plus_reseed": 0, "plus_relabel": False, "plus_rule_dropout": 0}
    p = p.model_copy(
        update=off | {"plus_history": 0, "plus_fitted_prior": False, "plus_threshold": p.threshold, "iterations": 2}
    )
    paper, other = em.fit(p, *rest), plus.fit(p, *rest)
    assert paper.rules.equals(other.rules) and paper.h.equals(other.h) and paper.lm1 == other.lm1


def test_the_e_step_is_equation_2(setting, cache):
    p, data, _, lm2 = setting
    lm1 = LM1.from_params(p, Machine.choose(Store(cache), precision="float32"))
    model, stories = first_model(p, data, lm1, lm2), data.train[:3]
    scores, loaded = em.e_step(model, stories), loading.load(model.lm1.weights)
    for i, k in np.ndindex(3, p.K):
        [prompt] = lm1.template.for_stories(stories[i : i + 1], [[model.texts[k]]])
        [pair] = loaded.tokens.pairs([(prompt, stories.story.iloc[i])])
        assert scores[i, k] == pytest.approx(tiny.plain_score(loaded.model, *pair).item() / len(pair[1]), abs=1e-4)


def test_rules_are_rewritten_in_order_and_bad_ones_keep_the_old_text(setting, monkeypatch):
    p, data, lm1, lm2 = setting
    last = first_model(*setting)
    last = replace(last, passes=[replace(last.kept, texts=list("abcd"))])
    answers, asked = iter(["new a", "", "NEW A", "new d"]), []
    monkeypatch.setattr(
        LM2, "rewrite", lambda _, stories, others, *more: asked.append((stories, others)) or next(answers)
    )
    scores = np.random.default_rng(0).random((len(data.train), 4))
    rules, record = em.rewrite_rules(last, scores, lm2)
    assert rules == ["new a", "b", "c", "new d"]
    assert [rewrite["outcome"][:4] for rewrite in record] == ["rewr", "kept", "kept", "rewr"]
    assert [others for _, others in asked][:2] == [["b", "c", "d"], ["new a", "c", "d"]]
    assert list(asked[2][0].index) == list(pd.Series(scores[:, 2], data.train.index).nlargest(8).index)


def test_the_pool_keeps_rules_of_learners_and_rules_of_kanji(small, machine, monkeypatch):
    rng = np.random.default_rng(0)
    learner, kanji = np.indices((20, 20)).reshape(2, -1)
    train = pd.DataFrame({"learner": learner.astype(str), "kanji": kanji.astype(str), "story": "A story."})
    chances = {"by chance": 0.5 + 0 * kanji, "by a few": learner < 3, "by kanji": kanji % 2, "by learner": learner % 2}
    monkeypatch.setattr(LM2, "propose", lambda _, stories, count: list(chances)[:count])
    monkeypatch.setattr(LM2, "label", lambda *_: rng.random((400, 4)) < 0.1 + 0.8 * np.array([*chances.values()]).T)
    p, lm2 = small.model_copy(update={"K": 2, "plus_pool": 2}), LM2.from_params(small, machine)
    assert em.first_rules(p, train, lm2) == ["by chance", "by a few"]
    assert plus.first_rules(p, train, lm2) == ["by kanji", "by learner"]


def test_early_stopping_keeps_the_best_iteration(setting, monkeypatch):
    p, data, lm1, lm2 = setting
    losses = iter([3.0, 4.0, 3.0, 3.5, *[3.0, 2.0, 2.5], 1.0])
    monkeypatch.setattr(LM1, "loss", lambda *_: next(losses))
    model = em.fit(p.model_copy(update={"iterations": 9}), data, lm1, lm2)
    assert [done.loss for done in model.passes] == [3.0, 4.0, 3.0, 3.5]
    assert model.iteration == 2 and (model.z.sum(axis=1) == 3).all()
    sft = writers.sft(lm1, data, 9)
    assert sft.losses == [3.0, 2.0, 2.5] and sft.lm1 == sft.tuned[1]


def test_fit_is_how_often_lm2_finds_a_rule_in_its_stories_and_in_the_others(setting, monkeypatch):
    model = em.fit(*setting)
    z = traits.top(np.random.default_rng(0).random(model.kept.z.shape), 3)
    model = replace(model, passes=[replace(model.kept, z=z)], iteration=0)
    asks = model.stories.story.str.contains("?", regex=False).to_numpy()
    found = np.c_[z[:, 0], ~z[:, 1], np.ones(len(z), bool), asks]
    monkeypatch.setattr(LM2, "label", lambda _, stories, rules, most: traits.followed(found * 1.0, most))
    expected = [[1, 0], [0, 1], [1, 1], [asks[z[:, 3]].mean(), asks[~z[:, 3]].mean()]]
    assert z.any(0).all() and not z.all(0).any()
    assert em.rule_fit(model, setting[3]) == pytest.approx(np.array(expected))


def test_an_adapter_does_not_depend_on_what_ran_before(setting, tmp_path):
    p, data, lm1, lm2 = setting
    alone = writers.sft(lm1, data, 1).lm1.weights.adapter
    lm1 = LM1.from_params(p, Machine.choose(Store(tmp_path / "other")))
    em.fit(p, data, lm1, lm2)
    after = writers.sft(lm1, data, 1).lm1.weights.adapter
    assert after.file != alone.file and after.checksum == alone.checksum


def test_selection_never_returns_a_training_story_a_rule_or_a_loop(setting, monkeypatch):
    p, data, lm1, lm2 = setting
    row, copy = data.train[:1], data.train.story.iloc[0]
    named = f"{row.meaning.iloc[0]} {' '.join(row.keywords.iloc[0])}"
    for drawn, expected in [
        ([copy.upper(), "Nothing."], ["Nothing.", False]),
        (["No.", named], [named, True]),
        ([f"{named}. " * 4, "No."], ["No.", False]),
        ([copy] * 2, ["", False]),
        ([f"{named}. ask a question!", "No."], ["No.", False]),
    ]:
        monkeypatch.setattr(selection, "draw", lambda *_, drawn=drawn: [(text, True) for text in drawn])
        best = selection.Selector(p, lm2, data.train).best(lm1, row, [["Ask a question."]])
        assert best[["text", "passed"]].iloc[0].tolist() == expected


def test_the_evidence_counts_what_lm2_finds(setting, monkeypatch):
    _, data, _, lm2 = setting
    models = em.iterate(first_model(*setting), data, lm2)
    model = models[-1]
    first_exemplars = model.kept.rewrites[0]["exemplars"]

    def label(_, stories, rules, most):  # only the first rule's exemplars follow it, and nothing follows another
        return np.c_[stories.index.isin(first_exemplars), np.zeros((len(stories), len(rules) - 1), bool)]

    monkeypatch.setattr(LM2, "label", label)
    first, row, rewritten = evidence.by_iteration(models, lm2).itertuples()
    for step, own in ((first, models[0]), (row, model), (rewritten, model)):
        given = data.train.index[own.kept.z[:, 0]]
        assert step.fit == pytest.approx(given.isin(first_exemplars).mean() / own.z.any().sum())
    assert row.exemplars_on_rule == 1 / 4 and row.any_story_on_rule == pytest.approx(8 / len(data.train) / 4)
    examples = evidence.clearest(model, lm2)
    assert examples.rule.tolist() == [1, 1] and set(examples.index) <= set(first_exemplars)
    assert model.z.loc[examples.index, 1].all()


def test_loops_and_matched_lengths():
    assert keywords.loops("The tree is a tree. " * 3) and not keywords.loops("The tree is a tree. " * 2)
    stories = pd.DataFrame(index=[4, 7])
    rows = {"a": writers.table(stories, ["one two three", "one"]), "b": writers.table(stories, ["x y", "x y z"])}
    matched = writers.matched_length(stories, rows)
    assert [table.text.tolist() for table in matched.values()] == [["one two", "one"], ["x y", "x"]]
