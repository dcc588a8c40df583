"""A learner's own stories, as the writer is shown them: in an `earlier` column, which the prompt quotes."""

import numpy as np
import pandas as pd

from kmem.corpus.splits import HISTORY, Data, in_order

KNOWN = (0, 1, 3, HISTORY)  # the numbers of known stories that are trained on and measured
LONGEST = 60  # words of a story that are shown

Known = list[pd.DataFrame]  # for each story, those of its learner's that are known, oldest first


def every(data: Data) -> pd.DataFrame:
    """All of the scored learners' stories, oldest first."""
    both = pd.concat([data.held_out, data.history])
    return in_order(both[~both.index.duplicated()])


def before(data: Data) -> Known:
    """For each held-out story, the last ten that its learner wrote before it, or as many as there are."""
    found = {}
    for _, own in every(data).groupby("learner"):
        for place, story in enumerate(own.index):
            found[story] = own.iloc[:place].tail(HISTORY)
    return [found[story] for story in data.held_out.index]


def shown(stories: pd.DataFrame, known: Known, most: int) -> pd.DataFrame:
    """Each story with up to `most` of the known ones: those that share most of its keywords, then the latest."""
    earlier = []
    for story, own in zip(stories.itertuples(), known, strict=True):
        own = own[own.kanji != story.kanji]
        shared = [len({*story.keywords} & {meaning, *words}) for meaning, words in zip(own.meaning, own.keywords)]
        closest = own.iloc[np.argsort(shared, kind="stable")].tail(most)
        earlier.append([_quoted(row) for row in closest.itertuples()])
    return stories.assign(earlier=earlier)


def _quoted(row: tuple) -> dict:
    kanji, meaning, keywords, story = (getattr(row, name) for name in ("kanji", "meaning", "keywords", "story"))
    return {"kanji": kanji, "meaning": meaning, "keywords": list(keywords), "story": " ".join(story.split()[:LONGEST])}


def for_training(train: pd.DataFrame, most: int, seed: int) -> pd.DataFrame:
    """Each training story, shown as if a random few of its learner's others were known."""
    rng = np.random.default_rng(seed)
    by_learner = train.groupby("learner").indices
    known = []
    for place, learner in enumerate(train.learner):
        others = rng.permutation(np.setdiff1d(by_learner[learner], place))
        known.append(train.iloc[others[: rng.choice(KNOWN)]])
    return shown(train, known, most)
