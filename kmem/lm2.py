"""LM2, the model that reads stories and writes rules: one interface with two back ends."""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from kmem.backends.catalogue import Catalogue
from kmem.backends.chat import Chat
from kmem.params import Params
from kmem.support import store

SEEN = ["kanji", "meaning", "keywords", "story"]  # LM2 is not told who wrote a story


class LM2(Protocol):
    @property
    def name(self) -> str: ...

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        """K different rules that describe how the stories were made (Section 3.3)."""

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        """(stories, rules) booleans: the rules that each story follows, `most` at the most."""

    def rewrite(self, exemplars: pd.DataFrame, others: list[str]) -> str:
        """A rule that the exemplars share and the other rules do not cover (Section 3.2.1). May be empty."""


def load(p: Params) -> LM2:
    return Catalogue() if p.lm2 == "catalogue" else Chat.from_params(p)


@store.stage(version=1)
def lm2_answers(lm2: LM2, task: str, stories: pd.DataFrame, *more: Any) -> Any:
    """A whole answer is a stage too, so that every notebook builds on the same one."""
    return getattr(lm2, task)(stories, *more)


def propose(p: Params, stories: pd.DataFrame, count: int) -> list[str]:
    return lm2_answers(load(p), "propose", stories[SEEN], count)


def label(p: Params, stories: pd.DataFrame, rules: list[str]) -> np.ndarray:
    return lm2_answers(load(p), "label", stories[SEEN], rules, p.rules_per_story)


def rewrite(p: Params, exemplars: pd.DataFrame, others: list[str]) -> str:
    return lm2_answers(load(p), "rewrite", exemplars[SEEN], others)
