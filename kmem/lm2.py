"""LM2, the model that reads stories and writes rules: one interface with two back ends."""

from typing import Protocol

import numpy as np
import pandas as pd

from kmem.params import Params


class LM2(Protocol):
    """`stories` and `exemplars` are tables with the columns kanji, meaning, keywords and story."""

    @property
    def name(self) -> str: ...

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        """K different rules that describe how the stories were made (Section 3.3)."""

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        """(stories, rules) booleans: the rules that each story follows, `most` at the most."""

    def rewrite(self, exemplars: pd.DataFrame, others: list[str]) -> str:
        """A rule that the exemplars share and the other rules do not cover (Section 3.2.1). May be empty."""


def load(p: Params) -> LM2:
    if p.lm2 == "catalogue":
        from kmem.catalogue import Catalogue

        return Catalogue()
    from kmem.chat import Chat

    return Chat.from_params(p)
