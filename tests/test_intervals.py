import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from kmem.evaluation import intervals
from kmem.evaluation.scoreboard import BY_SEED, Scoreboard

SIZES = {
    "dense": lambda rng, learners: rng.integers(3, 21, learners),
    "long-tailed": lambda rng, learners: np.minimum(200, 5 / rng.random(learners) ** 0.9).astype(int),
}


def pairs(above, below=1.0):
    return np.stack(np.broadcast_arrays(np.asarray(above, float), below), -1)


def simulate(rng, learner, kind, effect, trials):
    """One or two measures shaped (stories, trials, 2), and the true value of their score."""

    def noise():
        return effect * rng.normal(size=(learner.max() + 1, trials))[learner] + rng.normal(size=(len(learner), trials))

    if kind == "mean":
        return [pairs(0.3 + noise())], 0.3
    tokens = np.exp(3 + 0.4 * noise())
    nats = tokens * (3 + 0.5 * noise())
    if kind == "ratio":
        return [pairs(nats, tokens)], 3
    return [pairs(nats + tokens * (0.1 + 0.2 * noise()), tokens), pairs(nats, tokens)], 0.1


@pytest.mark.parametrize("kind", ["mean", "ratio", "difference"])
@pytest.mark.parametrize("effect", [0, 1], ids=["learners alike", "learners differ"])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("count", [6, 12, 48])
def test_intervals_cover_the_truth_95_times_in_100(count, sizes, effect, kind):
    """A batch of trials is worked out at once, and its first is held equal to `estimate`."""
    rng, covered = np.random.default_rng([count, effect, len(sizes), len(kind)]), []
    for seed in range(8):
        learner = np.repeat(np.arange(count), SIZES[sizes](rng, count))
        sides, truth = simulate(rng, learner, kind, effect, 400)
        starts = np.searchsorted(learner, np.arange(count))
        sums = [np.tensordot(intervals.subsets(count, 200, seed), np.add.reduceat(side, starts), 1) for side in sides]
        scores = sum(sign * own[..., 0] / own[..., 1] for sign, own in zip([1, -1], sums))
        low, high = np.quantile(scores, [0.025, 0.975], axis=0, method="weibull")
        minus = sides[1][:, 0] if kind == "difference" else None
        assert intervals.estimate(learner, sides[0][:, 0], minus, 200, seed)[1:] == pytest.approx([low[0], high[0]])
        covered.append((low < truth) & (truth < high))
    assert 0.93 <= np.mean(covered) <= 0.97


def auc(truth, scores):
    wins = (np.sign(scores[truth, None] - scores[~truth]) + 1) / 2

    def statistic(weights):
        yes, no = weights[:, truth], weights[:, ~truth]
        return ((yes @ wins) * no).sum(1) / (yes.sum(1) * no.sum(1))

    return statistic


@pytest.mark.parametrize("count", [6, 12, 48])
def test_an_aucs_interval_covers_the_truth(count):
    rng, covered = np.random.default_rng(count), []
    for seed in range(1000):
        learner = np.repeat(np.arange(count), rng.integers(3, 21, count))
        truth = rng.random(len(learner)) < rng.uniform(0.1, 0.6, count)[learner]
        scores = truth + 0.6 * rng.normal(size=count)[learner] + 0.8 * rng.normal(size=len(learner))
        value, low, high = intervals.of_statistic(learner, auc(truth, scores), 100, seed)
        covered.append(low < 0.7602 < high)  # the normal distribution function at 1 / sqrt(2)
    assert value == pytest.approx(roc_auc_score(truth, scores))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_a_statistic_that_is_a_mean_gets_the_means_interval():
    scores, learners = np.random.default_rng(0).normal(size=45), list("qwertyuio") * 5
    found = intervals.of_statistic(learners, lambda weights: weights @ scores / weights.sum(1), 300, 1)
    assert found == pytest.approx(intervals.estimate(learners, pairs(scores), None, 300, 1))


@pytest.mark.parametrize("count", range(1, 8))
def test_too_few_learners_give_a_value_and_no_interval(count):
    scores, learners = np.random.default_rng(0).normal(size=count * 9), np.arange(count * 9) // 9
    mean = intervals.estimate(learners, pairs(scores), None, 200, 0)
    statistic = intervals.of_statistic(learners, lambda weights: weights @ scores / weights.sum(1))
    for value, *ends in (mean, statistic):
        assert value == pytest.approx(scores.mean())
        assert np.isnan(ends).tolist() == [count < 6] * 2


def test_only_learners_who_add_to_a_measure_are_counted():
    learners, whole = np.arange(30), pairs(np.random.default_rng(0).normal(size=30))
    five, six = (np.where(learners[:, None] < count, whole, 0) for count in (5, 6))
    assert intervals.estimate(learners, six, None, 200, 0) == intervals.estimate(learners[:6], six[:6], None, 200, 0)
    for measure, minus in ((five, None), (five, whole), (whole, five)):
        assert np.isnan(intervals.estimate(learners, measure, minus, 200, 0)).tolist() == [False, True, True]
    assert np.isnan(intervals.estimate(learners, 0 * whole, None, 200, 0)).all()


@pytest.mark.parametrize("same", [0, 0.1, 1])
def test_scores_with_no_spread_claim_no_certainty(same):
    found = intervals.estimate(np.arange(60) // 5, pairs(np.full(60, same)), None, 200, 0)
    assert found == pytest.approx([same, np.nan, np.nan], nan_ok=True)


def test_a_rare_event_has_an_interval_that_stays_a_share():
    value, low, high = intervals.estimate(np.arange(60) // 5, pairs(np.arange(60) == 0), None, 200, 0)
    assert 0 == low < value < high < 1


def test_a_paired_difference_cancels_what_is_shared():
    shared, own = np.random.default_rng(0).normal(size=(2, 50))
    found = intervals.estimate(np.arange(50) // 5, pairs(shared + 0.01 + 1e-5 * own), pairs(shared), 200, 0)
    assert found == pytest.approx([0.01] * 3, abs=1e-4)


def test_a_ratio_is_of_totals_and_skips_what_was_not_measured():
    assert intervals.estimate(list("abc"), pairs([1, 9, 0], [4, 6, 0]), None, 100, 0)[0] == 1


def test_the_interval_over_seeds_and_learners_covers_the_truth():
    """Each seed shifts every learner alike, which an interval over learners alone would miss."""
    rng = np.random.default_rng(0)
    board = Scoreboard(pd.DataFrame({"learner": np.repeat(np.arange(20), 3)}), 200, 0)
    covered = []
    for _ in range(40):
        liking = np.repeat(rng.normal(0, 0.05, 20), 3)
        measures = {}
        for suffix in ("", ", seed 1", ", seed 2"):
            gain = 0.3 + liking + rng.normal(0, 0.1) + rng.normal(0, 0.05, 60)
            measures[f"EM{suffix}"] = dict.fromkeys(BY_SEED, np.c_[gain, np.ones(60)])
            measures[f"SFT{suffix}"] = dict.fromkeys(BY_SEED, np.c_[np.zeros(60), np.ones(60)])
        table = board.over_seeds(measures, [("EM", "SFT")], [0, 1, 2]).query("metric == 'loss'")
        assert table.value.iloc[0] == pytest.approx(table.value.iloc[1:].mean())
        covered.append((table.low < 0.3) & (table.high > 0.3))
    pooled, *alone = np.mean(covered, axis=0)
    assert pooled >= 0.9 and max(alone) < 0.5


def test_one_unusual_learner_moves_the_mean_and_not_the_median():
    board = Scoreboard(pd.DataFrame({"learner": list("aabbc")}), 200, 0)
    measures = {"A": {"loss": np.c_[[1, 1, 1, 3, 99], np.ones(5)]}, "B": {"loss": np.c_[np.zeros(5), np.ones(5)]}}
    assert board.medians(measures, [("A", "B")]).value.tolist() == [2]
    assert board.differences(measures, [("A", "B")]).value.tolist() == [21]
