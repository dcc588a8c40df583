"""A fitted model: its rules, who uses which, and a writer that follows them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from kmem import prompts
from kmem.lm1 import LM1
from kmem.params import Params
from kmem.support.errors import KmemError
from kmem.traits import Traits, top


@dataclass(frozen=True)
class Pass:
    """What one pass of EM did. Pass 0 is the initialisation."""

    texts: list[str]  # the rules
    z: np.ndarray  # (training stories, rules)
    loss: float  # on validation learners
    rewrites: list[dict] = field(default_factory=list)  # for each rule: old, proposed, outcome and exemplars


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """The rules are numbered from 1, as in the tables."""

    name: str
    p: Params
    lm1: LM1
    lm2_name: str
    traits: Traits
    threshold: float
    stories: pd.DataFrame  # those that it was fitted on
    book: pd.DataFrame
    passes: list[Pass]  # every one that was run
    iteration: int  # the pass that this model is the result of
    scores: np.ndarray | None = None  # (stories, rules): the E-step that began that pass
    fit: np.ndarray | None = None  # (rules, 2): how often LM2 finds a rule in its stories, and in the others

    @property
    def kept(self) -> Pass:
        return self.passes[self.iteration]

    @property
    def texts(self) -> list[str]:
        return self.kept.texts

    def _numbered(self, values: np.ndarray, index: pd.Index, name: str) -> pd.DataFrame:
        return pd.DataFrame(values, index.rename(name), pd.RangeIndex(1, len(self.texts) + 1, name="rule"))

    @property
    def h(self) -> pd.DataFrame:
        """Each training learner's liking for each rule, in log-odds."""
        return self._numbered(self.traits.h.to_numpy(), self.traits.h.index, "learner")

    @property
    def g(self) -> pd.DataFrame:
        """How much each kanji invites each rule, in log-odds."""
        return self._numbered(self.traits.g.to_numpy(), self.traits.g.index, "kanji")

    @property
    def z(self) -> pd.DataFrame:
        """Which rules each of `stories` is given."""
        return self._numbered(self.kept.z, self.stories.index[: len(self.kept.z)], "story")  # format 1 kept no z

    @property
    def rules(self) -> pd.DataFrame:
        table = pd.DataFrame({"text": self.texts, "share": self.z.mean().astype(float)})
        table[["fit", "fit_elsewhere"]] = np.nan if self.fit is None else self.fit
        return table

    def __repr__(self) -> str:
        return f"{self.name}, with {self.lm2_name} as LM2\n{self.rules.round(2).to_string()}"

    def _repr_html_(self) -> str:
        table = self.rules.style.format(precision=2, escape="html", na_rep="")
        table = table.set_properties(subset="text", **{"text-align": "left"})
        return table.set_table_attributes('class="tex2jax_ignore mathjax_ignore"').to_html()

    def keywords(self, kanji: str) -> list[str]:
        """The corpus's names for a kanji's components."""
        return list(self.book.keywords.get(kanji, []))

    def named(self, rules: Sequence[int | str]) -> list[str]:
        """The texts of rules that are given by number, or as texts already."""
        by_number = dict(enumerate(self.texts, 1))
        rules = [int(rule) if str(rule).isdecimal() else rule for rule in rules]
        if not all(isinstance(rule, str) or rule in by_number for rule in rules):
            listed = "".join(f"\n{number:3}. {text}" for number, text in by_number.items())
            raise KmemError(f"This model's rules are numbered 1 to {len(by_number)}:{listed}")
        return [rule if isinstance(rule, str) else by_number[rule] for rule in dict.fromkeys(rules)]

    def cold_start(self, stories: pd.DataFrame) -> list[list[str]]:
        """The rules asked of a new learner's story on each row's kanji (Section 3.2.2)."""
        return prompts.chosen(self.texts, self.traits.cold_start(stories.kanji) > self.threshold)

    def assign(self, stories: pd.DataFrame) -> pd.DataFrame:
        """z for any table from `kmem.read_stories`, by the E-step: the rules under which each is likeliest."""
        has_columns = isinstance(stories, pd.DataFrame) and {"kanji", "meaning", "keywords", "story"} <= set(stories)
        if not has_columns or not all(map(is_list_like, stories.keywords)):
            raise KmemError("Read the stories first, as in model.assign(kmem.read_stories(file_or_table)).")
        as_in_training = stories.assign(story=[" ".join(story.split()) for story in stories.story])
        sums, _ = self.lm1.score_rules(as_in_training, self.texts)
        return self._numbered(top(sums, self.p.rules_per_story), stories.index, "story")

    def write(
        self, meaning: str, keywords: Sequence[str] = (), rules: Sequence[int | str] | None = None, kanji: str = ""
    ) -> str:
        """One model-written story. Given no rules, it follows those of a new learner."""
        if not is_list_like(keywords) or not (rules is None or is_list_like(rules)):
            raise KmemError('Give the keywords and the rules as lists, as in write("rest", ["person", "tree"], [2]).')
        kanji = kanji or next(iter(self.book.index[self.book.meaning == meaning]), "")
        about = pd.DataFrame({"kanji": [kanji], "meaning": [meaning], "keywords": [list(keywords)]})
        return self.write_each(about, self.cold_start(about) if rules is None else [self.named(rules)])[0]

    def write_each(self, stories: pd.DataFrame, asked: list[list[str]]) -> list[str]:
        """A story for each row of kanji, meaning and keywords. The paper decodes greedily."""
        return [text for text, _ in self.lm1.write(stories, asked)]

    def save(self, folder: str | Path) -> None:
        """Write a folder that `kmem.load` opens, and peft too. It needs neither the cache nor the corpus."""
        from kmem import saving

        saving.save(self, Path(folder).expanduser())
