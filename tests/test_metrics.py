from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer

from kmem.backends import hub
from kmem.beyond import claims, personal, planted
from kmem.corpus import splits
from kmem.evaluation import bertscore, clustering, intervals, metrics
from kmem.evaluation.metrics import ratio
from kmem.params import Params
from kmem.support import keywords

BASELINE = files("bert_score") / "rescale_baseline/en/distilroberta-base.tsv"
REFERENCE, CANDIDATE = "Person leans on a tree to rest.", "Resting by the old tree, she slept."


def test_bertscore_is_what_its_definition_gives():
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

    scores = bertscore.score("distilroberta-base", [REFERENCE] * 3, [CANDIDATE, " ", REFERENCE])
    assert np.allclose(scores, [(raw - baseline) / (1 - baseline), [0] * 3, [1] * 3], atol=1e-4)


def test_bertscore_equals_the_librarys_once_that_has_its_prefix_space(monkeypatch):
    from bert_score import BERTScorer

    monkeypatch.chdir(hub.locate("distilbert/distilroberta-base").folder)
    scorer = BERTScorer(".", num_layers=5, lang="en", rescale_with_baseline=True, baseline_path=str(BASELINE))
    scorer._tokenizer = AutoTokenizer.from_pretrained(".", add_prefix_space=True, model_max_length=512)
    stories = [*pd.read_csv(splits.SAMPLE).story[:38], " 休 = 人 + 木 ", "A very long tale. " * 200]
    theirs = torch.stack(scorer.score(stories[1::2], stories[::2], batch_size=4), 1)
    assert np.allclose(bertscore.score("distilroberta-base", stories[::2], stories[1::2]), theirs, atol=1e-4)


def test_rouge_counts_words_in_any_script():
    assert metrics.rouge(["a b c d"], ["a b"], False)[0] == pytest.approx([2 / 3, 1 / 2, 2 / 3])
    assert metrics.rouge(["人在树下"], ["人在"], False)[0] == pytest.approx([2 / 3, 1 / 2, 2 / 3])


@pytest.mark.parametrize(
    ("story", "word", "named"),
    [
        ("Two TREES fell.", "tree", True),
        ("He was running.", "run", True),
        ("Her berries.", "berry", True),
        ("A lead pipe.", "lead (metal)", True),
        ("My state of mind.", "state of mind", True),
        ("人在树下", "树", True),
        ("A street.", "tree", False),
        ("It came early, on earth.", "ear", False),
        ("An inside job.", "in", False),
        ("Rice pudding.", "rice field", False),
    ],
)
def test_naming_a_keyword(story, word, named):
    assert keywords.missing(story, [word]) == ([] if named else [word])


def test_intervals_cover_the_truth_when_learners_differ():
    rng, learners, hits = np.random.default_rng(0), np.repeat(np.arange(40), 10), 0
    for _ in range(200):
        scores = rng.normal(size=40)[learners] + 0.3 * rng.normal(size=400)
        _, low, high = intervals.estimate(learners, ratio(scores), None, 300, 0)
        hits += low < 0 < high
    assert 178 <= hits <= 198  # resampling stories would cover about half the time


def test_a_paired_difference_cancels_what_is_shared():
    scores = np.random.default_rng(0).normal(size=50)
    assert intervals.estimate(np.arange(50) // 5, ratio(scores + 0.01), ratio(scores), 200, 0) == pytest.approx(
        [0.01] * 3
    )


def test_a_ratio_is_of_totals_and_skips_what_was_not_measured():
    assert intervals.estimate(list("abc"), ratio([1, 9, np.nan], [4, 6, 5]), None, 100, 0)[0] == 1


def test_weighted_auc_equals_scikit_learns():
    rng = np.random.default_rng(0)
    truth, scores, learner, w = (
        rng.random(60) < 0.4,
        rng.integers(0, 9, 60),
        np.arange(60) // 6,
        intervals.weights(10, 3, 0),
    )
    expected = [roc_auc_score(truth, scores, sample_weight=row[learner]) for row in w]
    assert planted._auc(truth, scores, learner, w) == pytest.approx(expected)


def test_the_mixtures_weights_sum_to_one():
    assert personal.mixture_nats(np.full((1, 4), -7.0), np.array([[0.2, 0.9, 0.01]])) == pytest.approx([7])


def test_a_claim_needs_its_bar_and_an_interval_clear_of_zero():
    def verdict(row, metric, *numbers):
        return claims.judge(pd.DataFrame([(row, metric, *numbers)], columns=intervals.COLUMNS[:5])).verdict[0]

    cases = [(0.06, 0.01, 0.1), (0.06, -0.01, 0.1), (0.04, 0.03, 0.05)]
    assert [verdict("EM+ minus SFT", "bertscore_f1", *c) for c in cases] == ["met", "not met", "not met"]
    assert [verdict("EM minus SFT", "loss", *c) for c in [(-0.2, -0.3, -0.1), (0.2, 0.1, 0.3)]] == ["met", "not met"]


def test_planted_clusters_are_found():
    rng, sizes = np.random.default_rng(0), [60, 40, 20]
    points = pd.DataFrame(np.repeat(5 * np.eye(3), sizes, 0) + 0.5 * rng.normal(size=(120, 3)))
    found = clustering.cluster(Params(), points)
    assert found.labels.tolist() == np.repeat([1, 2, 3], sizes).tolist()
    assert found.labels[found.representatives()].tolist() == [1, 2, 3]
