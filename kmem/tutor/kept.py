"""`kept.json`: a learner's kept stories, their drafts, and everything that those replaced."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from kmem.params import project
from kmem.support import files
from kmem.support.errors import KmemError

Source = Literal["own", "edited", "generated", "koohii", "adapted"]
BORROWED = ("generated", "koohii")  # none of the learner's work is in these


class Draft(BaseModel):
    """The coach's boxes, as typed."""

    story: str = ""
    meaning: str = ""
    keywords: str = ""


class Card(BaseModel):
    kanji: str = Field(pattern=r"\S")
    meaning: str = Field(pattern=r"\S")
    keywords: list[str]
    story: str
    source: Source
    rules: list[str] = []
    author: str = ""  # on Koohii, if the story is or was theirs
    date: int = Field(0, ge=0, lt=2**40)  # when it last changed, in seconds since 1970; 0 if that is unknown

    def draft(self) -> Draft:
        return Draft(story=self.story, meaning=self.meaning, keywords="; ".join(self.keywords))


class Seen(BaseModel):
    """An exported story when it was last read: digests that tell a change, and the date that it was given."""

    words: str
    whole: str
    date: int


class Kept(BaseModel):
    format: Literal[1, 2] = 2
    cards: dict[str, Card]
    drafts: dict[str, Draft] = {}
    earlier: dict[str, list[Draft]] = {}
    offered: dict[str, list[Card]] = {}  # every suggestion that was shown
    seen: dict[str, Seen] = {}
    undated_before: int = 0  # the cards that have no date were kept no later than this

    def set_aside(self, kanji: str, draft: Draft) -> None:
        if draft.story.strip() and draft not in self.earlier.get(kanji, []):
            self.earlier.setdefault(kanji, []).append(draft)


def file(setting: str = "") -> Path:
    return Path(setting).expanduser() if setting else project() / "kept.json"


def read(path: Path) -> Kept:
    if not path.exists():
        return Kept(cards={})
    try:
        saved = Kept.model_validate_json(path.read_text("utf-8-sig"))
    except ValueError as error:
        problem = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            problem = " ".join([*map(str, first["loc"]), first["msg"].lower()])
        raise KmemError(
            f"{path} is not a file of kept stories that this kmem can read ({problem}). It was left as it is."
        ) from None
    if saved.format == 1:  # it has only cards, and no dates
        saved.format = 2
        saved.undated_before = int(path.stat().st_mtime)
        saved.offered = {kanji: [card] for kanji, card in saved.cards.items() if card.source != "own"}
    return saved


@contextmanager
def changing(path: Path) -> Iterator[Kept]:
    """The file as it is now, saved at the end if it was changed. Meanwhile any other writer waits."""
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(real.with_name(f".{real.name}.lock")):
        saved = read(path)
        before = saved.model_dump_json(indent=1)
        yield saved
        after = saved.model_dump_json(indent=1)
        if after != before:
            files.write(path, after)


def offer(path: Path, suggestions: pd.DataFrame) -> list[Card]:
    """Record suggestions before they are shown, so that none is later taken for the learner's own."""
    now = int(time.time())
    offers = [Card(**{"source": "generated", "date": now} | row) for row in suggestions.to_dict("records")]
    with changing(path) as saved:
        for card in offers:
            shown = saved.offered.setdefault(card.kanji, [])
            if card.story not in [old.story for old in shown]:
                shown.append(card)
    return offers
