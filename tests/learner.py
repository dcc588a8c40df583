"""A learner's export, and a tutor whose model knows three kanji and suggests set stories."""

from types import SimpleNamespace

import pandas as pd

from kmem.corpus.reading import read_stories
from kmem.params import Params
from kmem.tutor.suggestions import NO_STORIES, Tutor

BOOK = {"休": ["person", "tree"], "林": ["tree", "tree"], "木": []}
MODEL = SimpleNamespace(
    p=Params(),
    lm1=SimpleNamespace(machine=SimpleNamespace(store=SimpleNamespace(root=None))),  # it downloads nothing
    texts=["Ask a question.", "Use a <b>pun</b>."],
    book=pd.DataFrame({"meaning": ["rest", "grove", "tree"], "keywords": list(BOOK.values())}, index=list(BOOK)),
    keywords=lambda kanji: BOOK.get(kanji, []),
)
SUGGESTED = [
    "A weary person drops his muddy boots beside the tree and takes a rest until sunset.",
    "Why would a person rest in a tree? Because the hotel was full of penguins.",
    "The tree sings lullabies, so every person passing stops to rest.",
]


class SetTutor(Tutor):
    asked = 0

    def favourites(self, kanji):
        return MODEL.texts

    def suggest(self, about, rules=None, count=3, seed=0):
        self.asked += 1
        return about.iloc[[0] * count].assign(story=SUGGESTED[:count], rules=[MODEL.texts[:1]] * count)


def tutor(folder, *rows):
    """Each row of the export is a kanji, its meaning, a date and a story."""
    if not rows:
        return SetTutor(MODEL, NO_STORIES)
    export = pd.DataFrame(rows, columns=["kanji", "keyword", "last_edited", "story"])
    export.to_csv(folder / "my_stories.csv", index=False)
    return SetTutor(MODEL, read_stories(folder / "my_stories.csv"))
