"""Suggesting stories for one learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import pandas as pd

from kmem.backends.chat import UNFINISHED, Chat
from kmem.beyond import history, plus
from kmem.model import Model
from kmem.prompts import Template
from kmem.support import keywords
from kmem.support.errors import KmemError
from kmem.tutor import people, style
from kmem.tutor.echoes import echoes
from kmem.tutor.naming import NO_STORIES, Names
from kmem.tutor.style import Style

OFFERED = 3  # stories for a kanji
CANDIDATES = 6  # for each story offered, in each round
ROUNDS = 4
MOST_GUIDANCE = 2.0  # with more, a story talks about its rule


@dataclass
class Tutor:
    model: Model
    own: pd.DataFrame = field(default_factory=lambda: NO_STORIES)
    liked: Sequence[str] = ()
    names: dict[str, str] = field(default_factory=dict)  # components that the learner has named
    writer: Chat | None = None  # in place of the fitted LM1
    others: pd.DataFrame = field(default_factory=lambda: people.NOBODY)  # see `people.read`

    @cached_property
    def theirs(self) -> pd.DataFrame:
        """The learner's stories, oldest first, less those that they have from other people."""
        own = self.own.drop(people.sharing(self.own, self.others).index)
        if "date" in own:
            own = own.sort_values("date", kind="stable", na_position="first")
        return own.assign(keywords=[self.model.keywords(k) or words for k, words in zip(own.kanji, own.keywords)])

    @cached_property
    def style(self) -> Style:
        found = style.style(self.model, self.theirs, self.liked)
        copied = len(self.own) - len(self.theirs)
        if not copied:
            return found
        aside = f"Set aside for sharing {people.COPY_WORDS} words in a row with someone else's story: {copied:,}."
        return replace(found, summary=f"{found.summary} {aside}")

    @cached_property
    def naming(self) -> Names:
        book = pd.concat([self.model.book, people.book(self.others)])
        return Names(book[~book.index.duplicated()], self.own, self.names)

    def describe(self, kanji: str, meaning: str = "", words: Sequence[str] = ()) -> pd.DataFrame:
        """One row of kanji, meaning and keywords, in the learner's own words where they have any."""
        return self.naming.describe(kanji, meaning, words)

    def favourites(self, kanji: str) -> list[str]:
        """The rules, likeliest first for this learner on this kanji."""
        logits = self.style.h + self.model.traits.of_kanji([kanji])[0]
        return [self.model.texts[k] for k in np.argsort(-logits, kind="stable")]

    def for_card(self, about: pd.DataFrame) -> pd.DataFrame:
        """One of the stories that `suggest` offers. Which one turns on the kanji, so that a deck's rules vary."""
        if self.liked:
            return self.suggest(about, count=1)
        rules = self.favourites(about.kanji[0])[:OFFERED]
        return self.suggest(about, [rules[ord(about.kanji[0][0]) % len(rules)]], count=1)

    def suggest(
        self, about: pd.DataFrame, rules: Sequence[str] | None = None, count: int = OFFERED, seed: int = 0
    ) -> pd.DataFrame:
        """Different stories that name the meaning and every keyword, each with the `rules` asked of it.

        Given no rules, each story takes one of the learner's favourites. None echoes the prompt or a rule, or
        retells an earlier story. Fewer come back only if the writer fails in every round.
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
                repeated = keywords.words(story) in map(keywords.words, found.values())
                if not repeated and not echoes(story, about.kanji[0], keywords.wanted(about)[0], self.model.texts):
                    found.setdefault(waiting[row], story)
        if not found:
            raise KmemError(f"The model wrote no usable story for {about.kanji[0]}. Plainer keywords may help.")
        table = about.iloc[[0] * len(found)].reset_index(drop=True)
        return table.assign(story=[found[n] for n in sorted(found)], rules=[asked[n] for n in sorted(found)])

    def _drafts(self, rows: pd.DataFrame, asked: list[list[str]], seed: int, attempt: int) -> list[tuple[int, str]]:
        """(row, story) for every draft that names all its words, best first. Only LM1 sees the learner's stories."""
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
            "guidance": min(p.guidance, MOST_GUIDANCE) / (1 + attempt),
        }
        most = p.plus_history if self.model.name == "EM+" else 0  # EM was never shown a learner's other stories
        earlier = history.shown(rows.head(1), [self.theirs], most).earlier.item()  # every row is the same kanji
        rows = rows.assign(earlier=[earlier] * len(rows))
        table = plus.keyless_selector(self.model, **settings).ranked(self.model.lm1, rows, asked)
        return list(zip(table.row[table.passed], table.story[table.passed]))
