"""95% intervals that resample learners, since one learner's stories are not independent."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

COLUMNS = ["row", "metric", "value", "low", "high", "published", "note"]


def weights(learners: int, resamples: int, seed: int) -> np.ndarray:
    """(1 + resamples, learners) counts. The first row is the sample itself."""
    draws = np.random.default_rng(seed).multinomial(learners, np.full(learners, 1 / learners), resamples)
    return np.vstack([np.ones(learners), draws])


def summary(values: np.ndarray) -> tuple[float, float, float]:
    """The first value, and the middle 95% of the resampled ones."""
    resampled = values[1:][np.isfinite(values[1:])]
    low, high = np.percentile(resampled, [2.5, 97.5]) if len(resampled) else (np.nan, np.nan)
    return float(values[0]), float(low), float(high)


def estimate(
    learners: Sequence[str], measure: np.ndarray, minus: np.ndarray | None, resamples: int, seed: int
) -> tuple[float, float, float]:
    """A ratio of sums with its interval or, given `minus`, the paired difference between two such."""
    w = weights(len(set(learners)), resamples, seed)

    def ratios(pairs: np.ndarray) -> np.ndarray:
        totals = w @ pd.DataFrame(pairs).groupby(np.asarray(learners)).sum().to_numpy()
        with np.errstate(invalid="ignore", divide="ignore"):
            return totals[:, 0] / totals[:, 1]

    value, low, high = summary(ratios(measure) - (0 if minus is None else ratios(minus)))
    return (value, low, high) if w.shape[1] > 1 else (value, np.nan, np.nan)  # one learner shows no spread
