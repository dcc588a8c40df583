from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer

from kmem.backends import hub
from kmem.beyond import planted
from kmem.corpus import splits
from kmem.evaluation import bertscore, clustering, metrics

BASELINE = files("bert_score") / "rescale_baseline/en/distilroberta-base.tsv"
REFERENCE, CANDIDATE = "Person leans on a tree to rest.", "Resting by the old tree, she slept."


def test_bertscore_is_what_its_definition_gives(machine):
    folder = hub.locate("distilbert/distilroberta-base").folder
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():  # layer 5, with the prefix space put in by hand
        r, c = (
            model(**tokenizer(" " + t, return_tensors="pt"), output_hidden_states=True).hidden_states[5][0]
            for t in (REFERENCE, CANDIDATE)
        )
    cosines = torch.cosine_similarity(c[:, None], r[None], dim=2)
    precision, recall = cosines[1:-1].amax(1).mean().item(), cosines[:, 1:-1].amax(0).mean().item()
    raw = np.array([precision, recall, 2 * precision * recall / (precision + recall)])
    baseline = pd.read_csv(BASELINE).iloc[5, 1:].to_numpy()

    scores = bertscore.score(machine, "distilroberta-base", [REFERENCE] * 3, [CANDIDATE, " ", REFERENCE])
    assert np.allclose(scores, [(raw - baseline) / (1 - baseline), [0] * 3, [1] * 3], atol=1e-4)


def test_bertscore_equals_the_librarys_once_that_has_its_prefix_space(machine, monkeypatch):
    from bert_score import BERTScorer

    monkeypatch.chdir(hub.locate("distilbert/distilroberta-base").folder)
    scorer = BERTScorer(".", num_layers=5, lang="en", rescale_with_baseline=True, baseline_path=str(BASELINE))
    scorer._tokenizer = AutoTokenizer.from_pretrained(".", add_prefix_space=True, model_max_length=512)
    stories = [*pd.read_csv(splits.SAMPLE).story[:38], " 休 = 人 + 木 ", "A very long tale. " * 200]
    theirs = torch.stack(scorer.score(stories[1::2], stories[::2], batch_size=4), 1)
    assert np.allclose(bertscore.score(machine, "distilroberta-base", stories[::2], stories[1::2]), theirs, atol=1e-4)


def test_rouge_counts_words_in_any_script():
    assert metrics.rouge(["a b c d"], ["a b"], False)[0] == pytest.approx([2 / 3, 1 / 2, 2 / 3])
    assert metrics.rouge(["人在树下"], ["人在"], False)[0] == pytest.approx([2 / 3, 1 / 2, 2 / 3])


@pytest.mark.parametrize("stemmer", [False, True])
def test_rouge_equals_the_librarys_default_on_plain_ascii(stemmer):
    stories = [story for story in pd.read_csv(splits.SAMPLE).story if story.isascii()][:300]
    stories += ["It's a well_known 2-for-1 deal: ponies, flies, ties!", "Its well known deals tied 1 pony's fly."]
    references, candidates = stories[::2], stories[1::2]
    scorer = RougeScorer(metrics.ROUGE, use_stemmer=stemmer)
    theirs = [[scorer.score(*pair)[name].fmeasure for name in metrics.ROUGE] for pair in zip(references, candidates)]
    assert len(theirs) > 100 and metrics.rouge(references, candidates, stemmer).tolist() == theirs


@pytest.mark.parametrize("stemmer", [False, True])
def test_rouge_of_a_story_does_not_depend_on_its_batch(stemmer):
    pairs = [("犬が門で吠える。", "猫が門で寝る。"), ("Draw 明 twice.", "Draw 朋 twice."), ("Ёж спит.", "Ёж ест.")]
    pairs += [(REFERENCE, CANDIDATE)] * 20
    together = metrics.rouge(*zip(*pairs), stemmer)
    assert together.tolist() == [metrics.rouge([a], [b], stemmer)[0].tolist() for a, b in pairs]
    assert together[:3, 0] == pytest.approx([8 / 13, 2 / 3, 1 / 2])


@given(st.text(min_size=1) | st.sampled_from(["犬が門で吠える。", "Sun.", "明", "?!", "😀"]), st.booleans())
def test_rouge_of_any_story_against_itself_is_one(story, stemmer):
    assert metrics.rouge([REFERENCE, story], [CANDIDATE, story], stemmer)[1].tolist() == [1, 1, 1]


def test_weighted_auc_equals_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.random(60) < 0.4
    scores = rng.integers(0, 9, 60)
    weights = rng.integers(0, 3, (5, 60))
    expected = [roc_auc_score(truth, scores, sample_weight=row) for row in weights]
    assert planted._auc(truth, scores, weights) == pytest.approx(expected)


def test_planted_clusters_are_found(machine):
    rng, sizes = np.random.default_rng(0), [60, 40, 20]
    points = pd.DataFrame(np.repeat(5 * np.eye(3), sizes, 0) + 0.5 * rng.normal(size=(120, 3)))
    found = clustering.cluster(machine.store, points, "diag", 0)
    assert found.labels.tolist() == np.repeat([1, 2, 3], sizes).tolist()
    assert found.labels[found.representatives()].tolist() == [1, 2, 3]
