"""95% intervals over learners, since one learner's stories are not independent.

A score is worked out again on subsets of the learners, each learner being in or out on the toss of a coin, and the
middle 95% of those scores is the interval (Hartigan, 1969). For a ratio of sums this inverts the test that flips the
sign of each learner's residual, so it holds however unequal the learners are, if their errors are symmetric.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

COLUMNS = ["row", "metric", "value", "low", "high", "published", "note"]

# The truth lies beyond all of n learners' scores twice in 2^n times. For five, that is already more than 5%.
FEWEST = 6
NO_INTERVAL = f"an interval needs {FEWEST} or more learners, whose scores are not all the same"

Estimate = tuple[float, float, float]  # value, low, high


def subsets(learners: int, resamples: int, seed: int) -> np.ndarray:
    """(draws, learners) of 0 and 1: every subset but the empty one, or a random `resamples` where there are more."""
    if 2**learners <= resamples:
        chosen = np.array(list(product([0.0, 1.0], repeat=learners)))
    else:
        chosen = np.random.default_rng(seed).integers(2, size=(resamples, learners)).astype(float)
    return chosen[chosen.any(axis=1)]


def _interval(statistic: Callable[[np.ndarray], np.ndarray], learners: int, resamples: int, seed: int) -> Estimate:
    """`statistic` maps (draws, learners) weights to (draws,) scores."""
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(statistic(np.ones((1, learners)))[0])
        if learners < FEWEST:
            return value, np.nan, np.nan
        scores = statistic(subsets(learners, resamples, seed))
    scores = scores[np.isfinite(scores)]
    # With no spread the interval would have no width, yet sixty stories without a fault do not rule one out.
    if np.allclose(scores, value, rtol=1e-9, atol=1e-12):
        return value, np.nan, np.nan
    low, high = np.quantile(scores, [0.025, 0.975], method="weibull")  # the kth of n scores stands at k / (n + 1)
    return value, float(low), float(high)


def estimate(
    learners: Sequence[str], measure: np.ndarray, minus: np.ndarray | None, resamples: int, seed: int
) -> Estimate:
    """A ratio of sums with its interval or, given `minus`, the paired difference between two such.

    A measure is a (stories, 2) array of what each story adds above and below the line. A learner who adds nothing
    is not counted. With fewer than FEWEST on either side, or no spread among them, `low` and `high` are NaN.
    """
    sides = [measure] if minus is None else [measure, minus]
    totals = np.stack([pd.DataFrame(side).groupby(np.asarray(learners)).sum().to_numpy(float) for side in sides])
    contributes = totals.any(axis=2)  # (sides, learners)
    totals = totals[:, contributes.any(axis=0)]

    def statistic(weights: np.ndarray) -> np.ndarray:
        sums = weights @ totals  # (sides, draws, 2)
        ratios = sums[..., 0] / sums[..., 1]
        return ratios[0] if minus is None else ratios[0] - ratios[1]

    value, low, high = _interval(statistic, totals.shape[1], resamples, seed)
    if contributes.sum(axis=1).min() < FEWEST:
        return value, np.nan, np.nan
    return value, low, high


def of_statistic(
    learners: Sequence[str], statistic: Callable[[np.ndarray], np.ndarray], resamples: int = 2000, seed: int = 0
) -> Estimate:
    """Any score with its interval. `statistic` maps (draws, stories) weights to (draws,) scores, or to NaN."""
    names, learner = np.unique(np.asarray(learners), return_inverse=True)
    return _interval(lambda weights: statistic(weights[:, learner]), len(names), resamples, seed)


def with_seeds(estimate: Estimate, by_seed: Sequence[float]) -> Estimate:
    """The interval of a mean over seeds, widened by Student's interval for that mean. The two add as squares."""
    value, low, high = estimate
    if len(by_seed) < 2:
        return estimate
    spread = stdtrit(len(by_seed) - 1, 0.975) * np.std(by_seed, ddof=1) / np.sqrt(len(by_seed))
    return value, value - np.hypot(value - low, spread), value + np.hypot(high - value, spread)
