"""LM2, the model that reads stories and writes rules: a chat model, its recorded answers, or the catalogue."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kmem.backends.catalogue import Catalogue
from kmem.backends.chat import Chat
from kmem.backends.machine import Machine
from kmem.backends.recorded import Recorded, Unrecorded
from kmem.params import Params
from kmem.support.store import Store

SEEN = ["kanji", "meaning", "keywords", "story"]  # LM2 is not told who wrote a story


def answer(backend: Catalogue | Chat | Recorded, task: str, stories: pd.DataFrame, *more: Any) -> Any:
    """A whole answer is a stage too, so that every notebook builds on the same one."""
    return getattr(backend, task)(stories, *more)


@dataclass(frozen=True)
class LM2:
    backend: Catalogue | Chat | Recorded
    store: Store = field(repr=False)
    given_up: tuple[str, ...] = ()  # rules that the catalogue is to replace, whatever their exemplars show

    @classmethod
    def from_params(cls, p: Params, machine: Machine) -> "LM2":
        if p.lm2 == "catalogue":
            return cls(Catalogue(machine, p.checker), machine.store)
        if p.lm2 == "recorded":
            return cls(Recorded(), machine.store)
        return cls(Chat.from_params(p, machine), machine.store)

    def propose(self, stories: pd.DataFrame, count: int) -> list[str]:
        """So many different rules that describe how the stories were made (Section 3.3)."""
        return self.store.get(answer, self.backend, "propose", stories[SEEN], count)

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        """(stories, rules) booleans: the rules that each story follows, `most` at the most."""
        return self.store.get(answer, self.backend, "label", stories[SEEN], rules, most)

    def read(self, stories: pd.DataFrame, rules: list[str]) -> pd.DataFrame:
        """Every rule that each story follows. It has no rows if these answers were never recorded."""
        try:
            return pd.DataFrame(self.label(stories, rules, len(rules)), stories.index)
        except Unrecorded:
            return pd.DataFrame(np.zeros((0, len(rules)), bool))

    def rewrite(self, exemplars: pd.DataFrame, others: list[str], old: str, corpus: pd.DataFrame) -> str:
        """A rule that the exemplars share and the other rules do not cover (Section 3.2.1). May be empty.

        As in the paper, a chat model sees neither the old rule nor the rest of the corpus.
        """
        if isinstance(self.backend, Catalogue):
            more = others, old, corpus.story.tolist(), old not in self.given_up
            return self.store.get(answer, self.backend, "rewrite", exemplars[SEEN], *more)
        return self.store.get(answer, self.backend, "rewrite", exemplars[SEEN], others)
