"""Other people's stories, from the Koohii corpus: the most starred, and those that a learner's have come from."""

import logging
from collections.abc import Sequence

import pandas as pd

from kmem.corpus import koohii
from kmem.params import Params
from kmem.support import keywords
from kmem.support.errors import KmemError
from kmem.support.store import Store

COPY_WORDS = 7
TOXICITY = 0.1  # stricter than a run's filter, which lets many sexual stories through: these go on cards
NOBODY = pd.DataFrame(columns=["author", "kanji", "frame", "meaning", "keywords", "story", "stars", "source"])

_log = logging.getLogger("kmem")


def read(own: pd.DataFrame) -> pd.DataFrame:
    """Every story but this learner's, by frame and then most starred first. Empty if the corpus cannot be had."""
    store = Store(Params().cache())
    try:
        table = store.get(koohii.starred, *(koohii.fetch(file, store.root) for file in koohii.FILES))
    except KmemError as error:
        _log.warning("%s Going on without other people's stories, so none of yours is checked for being one.", error)
        return NOBODY
    table = table.assign(author=table.learner, keywords=table.keywords.map(list), source="koohii")
    table = table.assign(kanji=table.kanji.str.split("・")).explode("kanji")  # a few frames have two forms
    table = table[~table.author.isin(_aliases(own, table))]
    return table.sort_values(["frame", "stars"], ascending=[True, False], ignore_index=True)[NOBODY.columns]


def _aliases(own: pd.DataFrame, corpus: pd.DataFrame) -> set[str]:
    """The learner's name in the corpus. An export lacks it, but has their stories with the same days."""
    if own.empty:
        return set()
    pairs = corpus.merge(own.assign(date=own.date.dt.normalize()), on=["kanji", "date"], suffixes=("", "_own"))
    return {pair.author for pair in pairs.itertuples() if keywords.words(pair.story) == keywords.words(pair.story_own)}


def book(others: pd.DataFrame) -> pd.DataFrame:
    """By kanji, in the book's order: its frame, meaning and keywords."""
    return others.drop_duplicates("kanji").set_index("kanji")[["frame", "meaning", "keywords"]]


def sharing(stories: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Those of `stories` that have COPY_WORDS words in a row, or all their words, in common with one of `others`."""
    known = keywords.phrases(others.story, COPY_WORDS)
    return stories.loc[[not known.isdisjoint(keywords.phrases([story], COPY_WORDS)) for story in stories.story]]


def most_starred(others: pd.DataFrame, kanji: Sequence[str], count: int) -> pd.DataFrame:
    """Up to `count` stories on each kanji that pass the toxicity filter, which reads no more than it must."""
    left = others[others.kanji.isin(kanji)]
    passed: set[str] = set()
    while True:
        best = left.groupby("kanji").head(count)
        unread = [story for story in best.story if story not in passed]
        if not unread:
            return best
        try:
            toxic = _toxic(unread)
        except KmemError as error:
            _log.warning("%s No one else's story is shown without the toxicity filter.", error)
            return NOBODY
        passed.update(unread)
        left = left[~left.story.isin(toxic)]


def _toxic(stories: list[str]) -> list[str]:
    """By the default filter, which is local. A model's own may be a paid one, or none."""
    from kmem.backends import encoders
    from kmem.backends.machine import Machine

    p = Params()
    machine = Machine.choose(Store(p.cache()), "cpu", "float32")
    scores = encoders.toxicity(machine, p.moderation, stories)
    return [story for story, score in zip(stories, scores) if score > TOXICITY]
