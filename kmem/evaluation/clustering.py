"""Gaussian mixtures over h and g (Section 5.2)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kmem.support.store import Store

MOST = 8


@dataclass(frozen=True)
class Clusters:
    points: pd.DataFrame  # (members, rules)
    labels: pd.Series  # each member's cluster; 1 is the largest
    bic: pd.Series  # by number of clusters

    @property
    def centres(self) -> pd.DataFrame:
        return self.points.groupby(self.labels).mean()

    def representatives(self) -> pd.Series:
        """The member nearest each centre."""
        gaps = self.points - self.centres.loc[self.labels].to_numpy()
        return (gaps**2).sum(axis=1).groupby(self.labels).idxmin()


def mixtures(points: np.ndarray, covariance: str, seed: int) -> dict[str, np.ndarray]:
    from sklearn.mixture import GaussianMixture

    if len(points) == 1:
        return {"bic": np.zeros(1), "labels": np.zeros(1, int)}
    # Members with a story or two share exact values. The floor on variance stops a cluster collapsing there.
    counts = range(1, max(1, min(MOST, len(np.unique(points, axis=0)) // 5)) + 1)
    fits = [GaussianMixture(n, covariance_type=covariance, reg_covar=0.05, n_init=5, random_state=seed) for n in counts]
    bic = np.array([fit.fit(points).bic(points) for fit in fits])
    return {"bic": bic, "labels": fits[bic.argmin()].predict(points)}


def cluster(store: Store, points: pd.DataFrame, covariance: str, seed: int) -> Clusters:
    """The mixture with the lowest BIC, which in scikit-learn's convention is the best."""
    found = store.get(mixtures, points.to_numpy(), covariance, seed)
    labels = pd.Series(found["labels"], points.index)
    by_size = {label: n + 1 for n, label in enumerate(labels.value_counts().index)}
    return Clusters(points, labels.map(by_size), pd.Series(found["bic"], range(1, len(found["bic"]) + 1)))
