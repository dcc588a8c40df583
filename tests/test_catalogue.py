"""The keyless LM2, with its real encoder and weights."""

import os
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import kmem
from kmem.backends import catalogue
from kmem.backends.catalogue import Catalogue, entries
from kmem.corpus import splits
from kmem.tutor import style
from labelling import page, reading

RULE = {entry["id"]: text for text, entry in entries().items()}
needs_koohii = pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs KMEM_DATA_DIR")


def test_label_finds_plain_cases_and_offers_only_what_it_recognises():
    found = kmem.label(["Why would anyone nap under a tree?", "Batman eats a pizza with his dog.", "", " "])
    assert [RULE[name] for name in found] == catalogue.recognised() and "pun" not in found
    assert found.question.tolist() == [True, False, False, False] and not found[2:].any(axis=None)
    assert found.loc[1, ["famous_character", "food", "animal"]].all() and not found.loc[0, ["food", "animal"]].any()
    assert kmem.label([]).shape == (0, found.shape[1])
    for wrong in ("A story.", [None]):
        with pytest.raises(kmem.KmemError, match="list of texts"):
            kmem.label(wrong)


def test_the_classifier_finds_the_samples_planted_styles(machine):
    sample = pd.read_csv(splits.SAMPLE)
    truth = sample.styles.str.get_dummies(";")
    assert roc_auc_score(truth, Catalogue(machine, "").logits(sample.story.tolist(), [RULE[s] for s in truth])) > 0.85
    assert len(sample) >= 800 and sample.learner.nunique() >= 60 and sample.kanji.nunique() >= 120


@needs_koohii
def test_koohiis_labels_are_the_recorded_ones_and_the_published_scores_are_the_classifiers(machine):
    stories = reading.stories(machine).drop_duplicates("story")
    assert set(stories.story.map(catalogue.story_hash)) == set(catalogue.recorded().index)  # and no test learner's
    labeller, rules = Catalogue(machine, ""), list(entries())
    validation = stories[stories.split == "validation"]
    recorded = labeller.label(validation, rules, len(rules))
    assert not machine.revisions  # no model was needed
    asks = validation.story.str.contains("?", regex=False)
    assert f1_score(asks, recorded[:, rules.index(RULE["question"])]) > 0.9

    unrecorded = validation.assign(story=validation.story + "\u200b")  # the encoder and the marks drop it
    found = f1_score(recorded, labeller.label(unrecorded, rules, len(rules)), average=None)
    published = pd.read_csv(catalogue.SCORES)
    assert published.id.tolist() == list(RULE) and found.mean() == pytest.approx(published.f1.mean(), abs=0.02)
    assert set(labeller.propose(unrecorded[:20], 20)) <= set(catalogue.recognised())


def test_a_rule_is_kept_unless_its_exemplars_clearly_show_another(machine, monkeypatch):
    """Each story is a number, which plants its rules: a common one, a rare one, and the rule being rewritten."""
    common, rare, old = RULE["animal"], RULE["food"], RULE["question"]
    planted = {common: range(150), rare: range(100, 110), old: range(160, 200)}

    def logits(self, texts, rules):
        return np.array([[1 if int(text) in planted.get(rule, ()) else -1 for rule in rules] for text in texts])

    def rewrite(exemplars, others=(), keep=True):
        table = pd.DataFrame({"story": list(map(str, exemplars))})
        return Catalogue(machine, "").rewrite(table, list(others), old, list(map(str, range(200))), keep)

    monkeypatch.setattr(Catalogue, "logits", logits)
    assert rewrite(range(8)) == old  # all have the common rule, but so do most stories
    assert rewrite(range(8), keep=False) == common
    assert rewrite(range(96, 104)) == rare
    assert rewrite(range(96, 104), others=[rare]) == old
    assert rewrite([*range(160, 165), 100, 101, 150]) == old
    rng = np.random.default_rng(0)
    assert np.mean([rewrite(rng.choice(200, 8, replace=False)) != old for _ in range(100)]) <= 0.05


def test_a_model_with_a_dropped_rule_writes_and_its_style_picture_leaves_out_what_cannot_be_told(small, tmp_path):
    model = kmem.fit("sample", "EM+", profile="smoke")
    texts = ["Make it rhyme.", RULE["pun"], RULE["question"], RULE["food"]]
    assert texts[0] not in entries()
    replace(model, passes=[replace(done, texts=texts) for done in model.passes]).save(tmp_path / "old")
    model = kmem.load(tmp_path / "old")
    assert isinstance(model.write("rest", ["person", "tree"], rules=[1]), str)
    found = style.style(model, model.stories)
    assert found.table.rule.tolist() == texts[2:] and found.h[:2] == pytest.approx(model.h.mean()[:2].to_numpy())


def test_the_page_shows_what_was_measured_and_the_labels_hold_no_text():
    assert page.filled() == page.PAGE.read_text(encoding="utf-8")
    rows = catalogue.LABELS.read_text().splitlines()[1:]
    assert all(re.fullmatch("[0-9a-f]{16},[a-z_ ]*", row) for row in rows)
    assert {word for row in rows for word in row[17:].split()} - RULE.keys() == {"rhyme", "exaggeration", "equation"}
