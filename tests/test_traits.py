import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from kmem import traits


def planted(seed, stories, learners, kanji):
    rng = np.random.default_rng(seed)
    h, g = rng.normal(-0.5, 1.2, (learners, 3)), rng.normal(-0.3, 0.7, (kanji, 3))
    table = pd.DataFrame({"learner": rng.integers(0, learners, stories), "kanji": rng.integers(0, kanji, stories)})
    logits = h[table.learner] + g[table.kanji]
    return table, rng.logistic(size=logits.shape) < logits, logits, h


def logits_of(fit, table):
    return fit.h.loc[table.learner].to_numpy() + fit.of_kanji(table.kanji)


@pytest.mark.parametrize("l2", [0.1, None])
def test_the_fit_recovers_planted_traits(l2):
    table, z, logits, _ = planted(0, 40_000, 80, 60)
    fit = traits.fit(table, z, l2)
    assert np.sqrt(np.mean((logits_of(fit, table) - logits) ** 2)) < 0.2
    assert np.allclose(fit.h.mean(), fit.g.mean())


def test_the_fitted_prior_recovers_the_spread_of_h():
    table, z, _, h = planted(1, 12_000, 300, 60)
    assert np.allclose(traits.fit(table, z, None).variance ** 0.5, h.std(0), atol=0.2)


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(40, 300), st.sampled_from([0.1, 1.0]))
def test_the_fit_equals_logistic_regression(seed, stories, l2):
    table, z, _, _ = planted(seed, stories, 12, 20)
    x = pd.get_dummies(table.astype(str)).to_numpy(float)
    model = LogisticRegression(C=1 / l2, fit_intercept=False, solver="newton-cholesky", tol=1e-10).fit(x, z[:, 0])
    assert np.allclose(expit(logits_of(traits.fit(table, z, l2), table))[:, 0], model.predict_proba(x)[:, 1], atol=1e-3)


@pytest.mark.parametrize("l2", [0.1, None])
def test_a_rule_that_is_never_or_always_used_stays_finite(l2):
    table = planted(0, 200, 10, 10)[0]
    chances = traits.fit(table, np.tile([False, True], (200, 1)), l2).cold_start([0, "unseen"])
    assert (chances[:, 0] < 0.05).all() and (chances[:, 1] > 0.95).all() and 0 < chances.min() < chances.max() < 1


def test_a_new_learner_moves_from_the_mean_towards_their_truth():
    table, z, _, _ = planted(2, 8000, 100, 40)
    fit, rng, truth = traits.fit(table, z, None), np.random.default_rng(0), np.array([2.0, -2.0, 0.0])
    kanji = rng.integers(0, 40, 2000)
    own = rng.logistic(size=(2000, 3)) < truth + fit.of_kanji(kanji)
    (none, wide), (many, narrow) = fit.of_learner([], own[:0]), fit.of_learner(kanji, own)
    assert np.allclose(none, fit.h.mean()) and (narrow < wide / 5).all() and (abs(many - truth) < 3 * narrow).all()


def test_ties_go_to_the_lower_rule_number():
    assert traits.top(np.array([[1.0, 2, 1, 1, 0]]), 3).tolist() == [[True, True, True, False, False]]
