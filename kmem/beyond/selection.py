"""Writing by selection: draw candidates, prefer those that do what was asked, and take the most central.

The most central is the choice of minimum Bayes risk: the candidate that agrees best with the other
candidates, with what training learners wrote on that kanji, and with the learner's own stories.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import pandas as pd

from kmem.backends.machine import Machine
from kmem.engine.writing import Ask
from kmem.evaluation import bertscore, metrics
from kmem.evaluation.scoreboard import with_note
from kmem.evaluation.writers import Rows
from kmem.lm1 import LM1, draw
from kmem.lm2 import LM2
from kmem.params import Params
from kmem.support import keywords, store

PEERS = 16  # the most training stories that a candidate is compared with
ALIKE = 0.7  # two stories that share so much of their wording are one
WORDS = (15, 25)  # agreement alone favours stories far shorter than learners write
PER_WORD = 0.004  # the agreement that a candidate loses for each word outside that range
LIKENESS = 0.5  # the weight of its character n-grams' overlap with the learner's own stories


@dataclass
class Selector:
    p: Params
    lm2: LM2  # checks candidates against their rules
    known: pd.DataFrame  # training learners' stories

    @cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        return keywords.phrases(self.known.story)

    @cached_property
    def _masked(self) -> list[str]:
        return metrics.masked(self.known, self.known.story)

    def peers(self, stories: pd.DataFrame) -> list[tuple[str, ...]]:
        """For each row, training stories on its kanji."""
        by_kanji = {kanji: tuple(own.head(PEERS)) for kanji, own in self.known.groupby("kanji").story}
        return [by_kanji.get(kanji, ()) for kanji in stories.kanji]

    def agreement(self, machine: Machine, groups: Sequence[bertscore.Group]) -> list[list[list[float]]]:
        encoder = bertscore.encoder(machine, self.p.selector, machine.precision)

        def compare(part: list[bertscore.Group]) -> list[list[list[float]]]:
            return machine.store.get(bertscore.agreements, encoder, part)

        return store.in_parts(compare, groups, 48, "Comparing candidates", key=lambda group: group[::-1])

    def _candidates(self, lm1: LM1, stories: pd.DataFrame, asked: list[list[str]]) -> pd.DataFrame:
        p = self.p
        guided, plain = lm1.template.for_stories(stories, asked), lm1.template.for_stories(stories)
        asks = []
        for prompt, bare, words in zip(guided, plain, keywords.wanted(stories)):
            ask = Ask(prompt, None, p.temperature, words, p.nudge, bare, p.guidance if prompt != bare else 0.0)
            asks += [replace(ask, seed=int(store.digest(p.seed, prompt, n)[:8], 16)) for n in range(p.candidates)]
        drawn = draw(lm1.machine, lm1.weights, asks, p.candidate_tokens, "Drawing candidates")
        table = pd.DataFrame(drawn, columns=["story", "ended"])
        return table.assign(row=np.arange(len(table)) // p.candidates).drop_duplicates(["row", "story"])

    def _is_new(self, story: str, rules: list[str], earlier: tuple[str, ...]) -> bool:
        """It does not repeat itself, a training story, one of its rules or a story that it was shown."""
        copied = keywords.copies(story, self._phrases) or _quotes(story, rules) or _retells(story, earlier)
        return bool(story) and not copied and not keywords.loops(story)

    def ranked(self, lm1: LM1, stories: pd.DataFrame, asked: list[list[str]]) -> pd.DataFrame:
        """Every row's candidates, best first: `row`, `story`, and whether it `passed` by naming every keyword.

        One that is not new is dropped, and so is one that did not pass where another did.
        """
        table = self._candidates(lm1, stories, asked)
        wanted = keywords.wanted(stories)
        theirs = _earlier(stories)
        table = table.loc[[self._is_new(story, asked[row], theirs[row]) for story, row in zip(table.story, table.row)]]
        table["missing"] = [len(keywords.missing(story, wanted[row])) for story, row in zip(table.story, table.row)]
        table["passed"] = table.ended & (table.missing == 0)
        table = table[table.passed | ~table.groupby("row").passed.transform("any")]

        peers = self.peers(stories)
        groups = [(tuple(own), peers[row], theirs[row]) for row, own in table.groupby("row").story]
        table["agreement"] = [sum(value) for values in self.agreement(lm1.machine, groups) for value in values]
        words = np.array([len(story.split()) for story in table.story])
        table["agreement"] -= PER_WORD * abs(words - words.clip(*WORDS))
        table["agreement"] += LIKENESS * self._likeness(table, stories, theirs)
        table = table.sort_values(["row", "ended", "missing", "agreement"], ascending=[True, False, True, False])
        table["followed"] = self._rules_followed(table, stories, asked)
        return table.sort_values(["row", "passed", "followed"], ascending=[True, False, False], kind="stable")

    def _likeness(self, table: pd.DataFrame, stories: pd.DataFrame, theirs: list[tuple[str, ...]]) -> pd.Series:
        """Each candidate's mean style similarity to the learner's stories that it was shown, or 0."""
        pairs = table.assign(own=[theirs[row] for row in table.row]).explode("own").dropna(subset="own")
        if pairs.empty:
            return pd.Series(0.0, table.index)
        about = stories.iloc[pairs.row]
        sides = metrics.masked(about, pairs.own), metrics.masked(about, pairs.story)
        overlaps = pd.Series(metrics.ngram_overlaps(self._masked, *sides), pairs.index)
        return overlaps.groupby(level=0).mean().reindex(table.index, fill_value=0)

    def _rules_followed(self, table: pd.DataFrame, stories: pd.DataFrame, asked: list[list[str]]) -> pd.Series:
        """How many of its rules each of the leading candidates follows, by LM2's labels."""
        counts = pd.Series(0, table.index)
        leading = table[table.passed & (table.groupby("row").cumcount() < self.p.checked)]
        leading = leading[[bool(asked[row]) for row in leading.row]]
        if len(leading):
            rules = sorted({rule for row in leading.row for rule in asked[row]})
            drafts = stories.iloc[leading.row].assign(story=leading.story.to_numpy())
            labels = self.lm2.label(drafts, rules, self.p.rules_per_story)
            wanted = np.array([np.isin(rules, asked[row]) for row in leading.row])
            counts[leading.index] = (labels & wanted).sum(1)
        return counts

    def best(self, lm1: LM1, stories: pd.DataFrame, asked: list[list[str]]) -> pd.DataFrame:
        """For each row the first of `ranked`, as `text`. It is empty if every candidate was a copy."""
        first = self.ranked(lm1, stories, asked).groupby("row").first().reindex(range(len(stories)))
        first = first.set_axis(stories.index)
        return pd.DataFrame(
            {"text": first.story.fillna(""), "ended": first.ended.ne(False), "passed": first.passed.eq(True)}
        )


def _earlier(stories: pd.DataFrame) -> list[tuple[str, ...]]:
    """For each row, the learner's own stories that its prompt shows."""
    return [tuple(old["story"] for old in getattr(row, "earlier", ())) for row in stories.itertuples()]


def _retells(story: str, earlier: Sequence[str]) -> bool:
    """Whether it has most of an earlier story's wording, or a long passage. A turn of phrase may recur."""
    words = keywords.words(story)
    alike = any(SequenceMatcher(None, words, keywords.words(other)).ratio() >= ALIKE for other in earlier)
    return alike or keywords.copies(story, keywords.phrases(earlier))


def _quotes(story: str, rules: list[str]) -> bool:
    return any(" ".join(keywords.words(rule)) in " ".join(keywords.words(story)) for rule in rules)


def marked(scores: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """The scores, with a note on each that selection works towards. Rows `with history` also select for style."""
    selected = tuple(name for name, written in rows.items() if "passed" in written or name == "retrieval")
    for_meaning = scores.row.str.startswith(selected) & scores.metric.str.startswith("bertscore")
    for_style = scores.row.str.match(r"(EM\+ with|SFT \+) history(?!, cold)") & (scores.metric == "style_similarity")
    note = "selection optimises this measure, against other stories"
    return scores.mask(for_meaning | for_style, with_note(scores, note), axis=0)
