"""The 1PL model of who uses which rule on which kanji (Equation 1): p(z = 1) = sigmoid(h + g)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit


@dataclass(frozen=True)
class Traits:
    h: pd.DataFrame  # (learners, rules)
    g: pd.DataFrame  # (kanji, rules)
    variance: np.ndarray  # (rules,) of the normal prior on h

    def of_kanji(self, kanji: Sequence[str]) -> np.ndarray:
        """g for each kanji, or the mean g for one that training never saw."""
        return self.g.reindex(list(kanji)).fillna(self.g.mean()).to_numpy()

    def cold_start(self, kanji: Sequence[str]) -> np.ndarray:
        """(kanji, rules) probabilities for a learner of whom nothing is known (Section 3.2.2)."""
        return expit(self.h.mean().to_numpy() + self.of_kanji(kanji))

    def of_learner(self, kanji: Sequence[str], z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mode and standard deviation of a new learner's h, from their stories' rules."""
        mean = self.h.mean().to_numpy()
        g = self.of_kanji(kanji)
        h = mean.copy()
        for _ in range(50):
            p = expit(h + g)
            precision = (p * (1 - p)).sum(0) + 1 / self.variance
            h += np.clip(((z - p).sum(0) - (h - mean) / self.variance) / precision, -1, 1)
        return h, precision**-0.5


def fit(stories: pd.DataFrame, z: np.ndarray, l2: float | None) -> Traits:
    """Minimise the cross-entropy of z, shaped (stories, rules), plus l2 / 2 times the squares of h and g.

    With `l2` None, each rule's prior means and variances are fitted too (empirical Bayes). Newton steps on h
    and g take turns; each is exact in its own block, where the Hessian is diagonal. At the end each rule's
    mean is shared equally between h and g, which changes no probability.
    """
    ids, names = zip(*(pd.factorize(stories[column], sort=True) for column in ("learner", "kanji")))
    totals = [sparse.csr_array((np.ones(len(i)), (i, np.arange(len(i))))) for i in ids]
    z = np.asarray(z, float)
    trait = [np.zeros((len(n), z.shape[1])) for n in names]
    variance = [np.full(z.shape[1], 1 / (l2 or 1)) for _ in names]
    for _ in range(300 if l2 is None else 5000):
        moved = 0.0
        for side in (0, 1):
            x = trait[side]
            prior = x.mean(0) * len(x) / (len(x) + 1) if l2 is None else 0
            p = expit(trait[0][ids[0]] + trait[1][ids[1]])
            precision = totals[side] @ (p * (1 - p)) + 1 / variance[side]
            step = (totals[side] @ (z - p) - (x - prior) / variance[side]) / precision
            x += np.clip(step, -1, 1)
            moved = max(moved, np.abs(step).max())
            if l2 is None:  # two pseudo-members of unit variance keep a small corpus's prior from collapsing
                variance[side] = (((x - prior) ** 2 + 1 / precision).sum(0) + 2) / (len(x) + 2)
        h, g = trait
        if l2:  # the likelihood is flat along (h + c, g - c), so jump to where the penalty is least
            shift = (g.sum(0) - h.sum(0)) / (len(h) + len(g))
            trait = [h + shift, g - shift]
        if moved < 1e-5:
            break
    shift = (g.mean(0) - h.mean(0)) / 2
    return Traits(pd.DataFrame(h + shift, names[0]), pd.DataFrame(g - shift, names[1]), variance[0])


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """Mark each row's `count` highest scores. Ties go to the lower rule number."""
    return (-scores).argsort(1, kind="stable").argsort(1) < count


def followed(scores: np.ndarray, most: int) -> np.ndarray:
    """Labels from scores that are positive where a story follows a rule: its `most` clearest."""
    return (scores > 0) & top(scores, most)
