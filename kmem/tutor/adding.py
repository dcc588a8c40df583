"""Which kanji to add to a deck, and a story for each: a person's if there is one, else the model's."""

import logging
import unicodedata
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pandas as pd

from kmem.support.errors import KmemError
from kmem.tutor import kept, lookup, people
from kmem.tutor.kept import Card
from kmem.tutor.naming import Names, Unnamed

_log = logging.getLogger("kmem")


def named(typed: Sequence[str], book: pd.DataFrame) -> list[str]:
    """The kanji meant by frame numbers and runs such as 休語林. Anything else is taken as one word."""
    by_frame = {str(frame): kanji for kanji, frame in book.frame.drop_duplicates().items()}
    found = []
    for item in " ".join(typed).replace(",", " ").replace("、", " ").split():
        item = unicodedata.normalize("NFC", item)
        if item.isdecimal():
            found.append(by_frame.get(str(int(item)), item))
        elif all(map(lookup.is_kanji, item)):
            found.extend(item)
        else:
            found.append(item)
    return found


def following(own: pd.DataFrame, book: pd.DataFrame, taken: Collection[str], count: int) -> list[str]:
    """The kanji after the learner's last. A few stories far ahead of the rest do not count as their last."""
    if book.empty:
        raise KmemError("--next needs the book's order, which comes with the Koohii corpus.")
    frames = book.frame[book.index.isin(own.kanji)]
    steady = frames[frames.diff(10) <= 100]  # ten more of theirs lie in the hundred frames before
    last = max(steady, default=max(frames, default=0))
    ahead = book[(book.frame > last) & ~book.frame.isin(book.frame[book.index.isin(taken)])]
    found = list(ahead.frame.drop_duplicates().index[:count])
    if len(found) < count:
        _log.warning("The book has only %d more kanji after frame %d.", len(found), last)
    return found


def new_cards(
    wanted: Sequence[str], names: Names, others: pd.DataFrame, path: Path, write: Callable[..., pd.DataFrame] | None
) -> list[Card]:
    """A card for each kanji that can have one. `write` fills the gaps; what is skipped is logged, with why."""
    starred = people.most_starred(others, wanted, 1)
    cards = []
    for kanji in wanted:
        story = starred[starred.kanji == kanji].assign(meaning=names.meaning(kanji))
        if not story.empty:
            cards += kept.offer(path, story)
        elif kanji.isdecimal():
            _log.warning("Skipped %s: no kanji is known by that frame number.", kanji)
        elif write is None:
            _log.warning("Skipped %s: there is no one's story to offer, and no model to write one.", kanji)
        else:
            try:
                cards += kept.offer(path, write(names.describe(kanji)))
            except Unnamed as error:
                _log.warning("Skipped %s: %s %s", kanji, error, _advice(kanji, error.parts))
            except KmemError as error:
                _log.warning("Skipped %s: %s", kanji, error)
    return cards


def _advice(kanji: str, parts: list[str]) -> str:
    if "keywords" in parts:
        return "Write its story in the coach."
    return "Add " + " ".join(f"--name {kanji if part == 'meaning' else part}=NAME" for part in parts)
