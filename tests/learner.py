"""A learner's export, a made-up corpus, and a tutor whose model knows three kanji and suggests set stories."""

from types import SimpleNamespace

import pandas as pd

from kmem.corpus import koohii
from kmem.corpus.reading import read_stories
from kmem.params import Params
from kmem.tutor import people
from kmem.tutor.naming import NO_STORIES
from kmem.tutor.suggestions import Tutor

BOOK = {"休": ["person", "tree"], "林": ["tree", "tree"], "木": []}
MODEL = SimpleNamespace(
    p=Params(),
    lm1=SimpleNamespace(machine=SimpleNamespace(store=SimpleNamespace(root=None))),  # it downloads nothing
    texts=["Ask a question.", "Use a <b>pun</b>."],
    book=pd.DataFrame({"meaning": ["rest", "grove", "tree"], "keywords": list(BOOK.values())}, index=list(BOOK)),
)
SUGGESTED = [
    "A weary person drops his muddy boots beside the tree and takes a rest until sunset.",
    "Why would a person rest in a tree? Because the hotel was full of penguins.",
    "The tree sings lullabies, so every person passing stops to rest.",
]
STARRED = "Every person in our office climbs the same tree at noon to rest and eat plums."
UNSHOWN = "The postman is the only person who may rest against the mayor's prize tree."
CORPUS = [  # frame, kanji, meaning, author, stars and story
    (1, "古", "old", "ann", 5, "Ten mouths have chewed on this old piece of gum."),
    (2, "休", "rest", "dee", 1, UNSHOWN),
    (2, "休", "rest", "<b>bo</b>", 40, STARRED),
    (2, "休", "rest", "troll", 90, "A VILE person and a VILE tree."),
    (2, "休", "rest", "ann", 9, "Lean, person, lean: the tree is there for your rest."),
    (2, "休", "rest", "cy", 8, "No rest for a person who sweeps beneath an autumn tree."),
    (3, "林", "grove", "troll", 3, "A VILE grove."),
    (4, "毛", "fur", "cy", 7, "A hand that bends the wrong way is a paw, and has fur."),
    (5, "剥・剝", "peel off", "ann", 2, "Peel off the label with a knife."),
    (6, "木", "tree", "cy", 4, "A trunk, two boughs and some roots make a tree."),
]


def plant_corpus(monkeypatch):
    """CORPUS in place of Koohii's, and a filter for one word. Returns the list of what the filter has read."""

    def starred(*files):
        table = pd.DataFrame(CORPUS, columns=["frame", "kanji", "meaning", "learner", "stars", "story"])
        return table.assign(keywords=[BOOK.get(kanji, []) for kanji in table.kanji], date=pd.Timestamp("2009-05-06"))

    def toxic(stories):
        read.extend(stories)
        return [story for story in stories if "VILE" in story]

    read = []
    monkeypatch.setattr(koohii, "fetch", lambda name, cache: name)
    monkeypatch.setattr(koohii, "starred", starred)
    monkeypatch.setattr(people, "_toxic", toxic)
    return read


class SetTutor(Tutor):
    asked = 0

    def favourites(self, kanji):
        return MODEL.texts

    def suggest(self, about, rules=None, count=3, seed=0):
        self.asked += 1
        return about.iloc[[0] * count].assign(story=SUGGESTED[:count], rules=[MODEL.texts[:1]] * count)


def tutor(folder, *rows, **more):
    """Each row of the export is a kanji, its meaning, a date and a story."""
    if not rows:
        return SetTutor(MODEL, NO_STORIES, **more)
    export = pd.DataFrame(rows, columns=["kanji", "keyword", "last_edited", "story"])
    export.to_csv(folder / "my_stories.csv", index=False)
    return SetTutor(MODEL, read_stories(folder / "my_stories.csv"), **more)
