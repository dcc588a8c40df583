"""Suggesting stories for one learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import pandas as pd

from kmem.backends.chat import UNFINISHED, Chat
from kmem.beyond import plus
from kmem.model import Model
from kmem.prompts import Template
from kmem.support import keywords
from kmem.support.errors import KmemError
from kmem.tutor import style
from kmem.tutor.naming import Names
from kmem.tutor.style import Style

CANDIDATES = 6  # for each story offered, in each round
ROUNDS = 4
NO_STORIES = pd.DataFrame(columns=["kanji", "meaning", "keywords", "story"])


@dataclass
class Tutor:
    model: Model
    own: pd.DataFrame = field(default_factory=lambda: NO_STORIES)
    liked: Sequence[str] = ()
    names: dict[str, str] = field(default_factory=dict)  # components that the learner has named
    writer: Chat | None = None  # in place of the fitted LM1

    @cached_property
    def style(self) -> Style:
        described = [self.model.keywords(k) or words for k, words in zip(self.own.kanji, self.own.keywords)]
        return style.style(self.model, self.own.assign(keywords=described), self.liked)

    @cached_property
    def _names(self) -> Names:
        return Names(self.model, self.own, self.names)

    def describe(self, kanji: str, meaning: str = "", words: Sequence[str] = ()) -> pd.DataFrame:
        """One row of kanji, meaning and keywords, in the learner's own words where they have any."""
        return self._names.describe(kanji, meaning, words)

    def favourites(self, kanji: str) -> list[str]:
        """The rules, likeliest first for this learner on this kanji."""
        logits = self.style.h + self.model.traits.of_kanji([kanji])[0]
        return [self.model.texts[k] for k in np.argsort(-logits, kind="stable")]

    def suggest(
        self, about: pd.DataFrame, rules: Sequence[str] | None = None, count: int = 3, seed: int = 0
    ) -> pd.DataFrame:
        """Different stories that name the meaning and every keyword, each with the `rules` asked of it.

        Given no rules, each story takes one of the learner's favourites. Fewer come back only if the writer
        fails in every round.
        """
        if rules is None and not self.liked:
            pool = self.favourites(about.kanji[0])
            size = 1
        else:
            pool = list(self.liked if rules is None else rules)
            size = min(self.model.p.rules_per_story, len(pool))
        in_turn = cycle(pool)
        asked = [sorted(islice(in_turn, size), key=self.model.texts.index) for _ in range(count)]
        found: dict[int, str] = {}
        for attempt in range(ROUNDS):
            waiting = [n for n in range(count) if n not in found]
            if not waiting:
                break
            rows = about.iloc[[0] * len(waiting)]
            for row, story in self._drafts(rows, [asked[n] for n in waiting], seed, attempt):
                if keywords.words(story) not in map(keywords.words, found.values()):
                    found.setdefault(waiting[row], story)
        if not found:
            raise KmemError(f"No story named every keyword of {about.kanji[0]}. Try another seed or plainer keywords.")
        table = about.iloc[[0] * len(found)].reset_index(drop=True)
        return table.assign(story=[found[n] for n in sorted(found)], rules=[asked[n] for n in sorted(found)])

    def _drafts(self, rows: pd.DataFrame, asked: list[list[str]], seed: int, attempt: int) -> list[tuple[int, str]]:
        """(row, story) for every draft that names all its words, best first."""
        p = self.model.p
        turn = seed * ROUNDS + attempt
        if self.writer:
            texts = Template.load("long", subject=p.subject).for_stories(rows, asked)
            replies = self.writer.write([f"{text}\n\n(Draft {turn + 1}.{n + 1})" for n, text in enumerate(texts)])
            wanted = keywords.wanted(rows)[0]
            return [
                (n, s) for n, s in enumerate(replies) if not (keywords.missing(s, wanted) or s.endswith(UNFINISHED))
            ]
        draws = CANDIDATES * len(asked) // len({*map(tuple, asked)})  # rows with one prompt share their draws
        settings = {
            "seed": turn,
            "candidates": draws,
            "candidate_tokens": 48 + 16 * attempt,
            "nudge": p.nudge + 2 * attempt,
            "guidance": p.guidance / 2 / (1 + attempt),  # gentler than in scoring, since people read these
        }
        table = plus.keyless_selector(self.model, **settings).ranked(self.model.lm1, rows, asked)
        return list(zip(table.row[table.passed], table.story[table.passed]))
