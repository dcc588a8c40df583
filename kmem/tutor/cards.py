"""Which story is a kanji's card, and when it last changed."""

import logging
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from kmem.corpus.reading import MAX_STORY_CHARS, is_placeholder
from kmem.support import keywords, store
from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE
from kmem.tutor import kept
from kmem.tutor.credit import credited
from kmem.tutor.deck import UNDATED
from kmem.tutor.kept import BORROWED, Card, Kept, Seen
from kmem.tutor.naming import Names, newest

DAY = 86_400  # seconds; an export's dates have no time zone

_log = logging.getLogger("kmem")


@cache
def _examples() -> list[list[str]]:
    """The words of each story in the bundled export, which a model wrote."""
    return [keywords.words(story) for story in pd.read_csv(PACKAGE / "data/example_stories.csv").story.dropna()]


def exported(names: Names, row: dict, saved: Kept) -> Card:
    """A row of the learner's export as a card."""
    kanji = row["kanji"]
    meaning = row["meaning"]
    if is_placeholder(meaning):
        meaning = names.meaning(kanji) or meaning
    words = list(row["keywords"]) or names.listed(kanji)
    card = Card(kanji=kanji, meaning=meaning, keywords=words, story=row["story"], source="generated", date=UNDATED)
    if keywords.words(card.story) in _examples():
        return card
    stated = 0 if pd.isna(row.get("date")) else int(row["date"].timestamp())
    offers = saved.offered.get(kanji, [])
    if stated:
        offers = [offer for offer in offers if offer.date < stated + DAY]
    card.date = _last_changed(card, stated, saved)
    return credited(card, offers)


def _last_changed(card: Card, stated: int, saved: Kept) -> int:
    """The date that the card's row states. `saved` remembers the row, to date a change that the row does not."""
    now = int(time.time())
    key = f"{card.kanji} {stated}"
    words = store.digest(keywords.words(card.story))
    whole = store.digest(card.story, card.meaning, card.keywords)
    before = saved.seen.get(key)
    if before is None:
        date = max(min(stated, now), UNDATED)
    elif words != before.words:
        date = max(now, before.date + 1)
    elif whole != before.whole:
        date = before.date + 1  # enough to update a note, unless it was edited in Anki
    else:
        date = before.date
    saved.seen[key] = Seen(words=words, whole=whole, date=date)
    return date


def keep(saved: Kept, card: Card, own: Card | None, sources: Sequence[Card] = ()) -> None:
    """Make this its kanji's card, in place of any that was kept before and of `own`, the exported one.

    `sources` are stories that it may have come from, besides those that were offered.
    """
    if not 0 < len(card.story) <= MAX_STORY_CHARS:
        raise KmemError(f"A story to keep has 1 to {MAX_STORY_CHARS:,} characters.")
    old = saved.cards.get(card.kanji)
    replaced = [other for other in (own, old) if other]
    card = credited(card, [*saved.offered.get(card.kanji, []), *sources])
    for other in replaced:
        if other.story == card.story:  # whatever has been suggested since
            card.source = other.source
            card.rules = other.rules
            card.author = other.author
        else:
            saved.set_aside(card.kanji, other.draft())
    if old and old.draft() == card.draft() and old.date > (own.date if own else 0):
        return  # it is the card already, and a new date would overwrite edits made in Anki
    card.date = max([int(time.time()), *(other.date + 1 for other in replaced)])
    saved.cards[card.kanji] = card


def _choose(card: Card, own: Card, undated_before: int) -> tuple[Card, str]:
    """The kept card or the exported one, and what to tell the learner."""
    borrowed = card.source in BORROWED and own.source not in BORROWED
    if own.date > (card.date or undated_before) or (borrowed and not card.date):
        return own, "Your exported story is used in place of an older kept one"
    card = card.model_copy(update={"date": max(card.date, own.date + 1)})
    if borrowed:
        return card, "A story that you kept but did not write is used, but will not replace your own in Anki"
    return card, "Your kept story is used in place of the exported one"


def for_deck(names: Names, path: Path, new: Sequence[Card] = ()) -> pd.DataFrame:
    """A card for each kanji: the newer of its exported story and that kept in `path`, else one of `new`."""
    saved = kept.read(path)
    seen_before = dict(saved.seen)
    deck = {kanji: exported(names, row, saved) for kanji, row in newest(names.own).items()}
    if saved.seen != seen_before:
        with kept.changing(path) as latest:
            latest.seen |= saved.seen
    notices: dict[str, list[str]] = {}
    if repeated := list(names.own.kanji[names.own.kanji.duplicated()].unique()):
        notices["Of several rows for one kanji, the newest is used, or the last if they have no dates"] = repeated
    for card in saved.cards.values():
        kanji = card.kanji
        own = deck.get(kanji)
        if own is None:
            deck[kanji] = card
            continue
        deck[kanji], notice = _choose(card, own, saved.undated_before)
        if own.story != card.story:
            notices.setdefault(notice, []).append(kanji)
    added = {card.kanji: card for card in new if card.kanji not in deck}
    for kanji, card in added.items():
        deck[kanji] = card.model_copy(update={"date": UNDATED})  # not chosen, so it replaces nothing
    if unnamed := [kanji for kanji, card in deck.items() if is_placeholder(card.meaning)]:
        notices["No meaning is known for the card's front; give one with --name KANJI=MEANING"] = unnamed
    if not deck:
        raise KmemError("There is nothing to put in a deck. Give an export, keep a story, or use --next or --add.")
    for notice, affected in notices.items():
        _log.warning("%s (%d): %s", notice, len(affected), " ".join(affected))
    return pd.DataFrame([card.model_dump() | {"first": kanji in added} for kanji, card in deck.items()])
