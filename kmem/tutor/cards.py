"""Which story is a kanji's card, and when it last changed."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kmem.corpus.reading import MAX_STORY_CHARS
from kmem.support import store
from kmem.support.errors import KmemError
from kmem.tutor import kept
from kmem.tutor.credit import credited
from kmem.tutor.deck import UNDATED
from kmem.tutor.kept import Card, Kept, Seen
from kmem.tutor.naming import PLACEHOLDER, newest
from kmem.tutor.suggestions import Tutor

DAY = 86_400  # an export's dates have no time zone

_log = logging.getLogger("kmem")
Export = str | os.PathLike[str] | None


def exported(teacher: Tutor, row: dict, saved: Kept, export: Export = None) -> Card:
    """A row of the learner's export as a card. `saved` remembers it, to date a change that the row does not."""
    kanji, meaning = row["kanji"], row["meaning"]
    if meaning.startswith(PLACEHOLDER):
        meaning = teacher.names.get(kanji) or teacher.model.book.meaning.get(kanji, meaning)
    words = list(row["keywords"]) or teacher.model.keywords(kanji)
    now = int(time.time())
    stated = 0 if pd.isna(row.get("date")) else int(row["date"].timestamp())
    seen = Seen(story=store.digest(row["story"]), rest=store.digest(meaning, words), date=min(stated, now))
    seen.date = max(seen.date, UNDATED)
    if before := saved.seen.get(f"{kanji} {stated}"):
        seen.date = before.date
        if seen.story != before.story:
            file_saved = int(Path(export).expanduser().stat().st_mtime) if export else now
            seen.date = max(min(file_saved, now), before.date + 1)
        elif seen.rest != before.rest:  # enough to update a note, unless it was edited in Anki
            seen.date += 1
    saved.seen[f"{kanji} {stated}"] = seen
    card = Card(kanji=kanji, meaning=meaning, keywords=words, story=row["story"], source="own", date=seen.date)
    offers = [offer for offer in saved.offered.get(kanji, []) if not stated or offer.date < stated + DAY]
    return credited(card, offers)


def keep(saved: Kept, card: Card, own: Card | None) -> None:
    """Make this its kanji's card, in place of any that was kept before and of `own`, the exported one."""
    if not 0 < len(card.story) <= MAX_STORY_CHARS:
        raise KmemError(f"A story to keep has 1 to {MAX_STORY_CHARS:,} characters.")
    old = saved.cards.get(card.kanji)
    replaced = [other for other in (own, old) if other]
    card = credited(card, saved.offered.get(card.kanji, []))
    for other in replaced:
        if other.story == card.story:  # whatever has been suggested since
            card.source, card.rules = other.source, other.rules
        else:
            saved.set_aside(card.kanji, other.draft())
    if old and old.date > (own.date if own else 0) and old.draft() == card.draft():
        return
    card.date = max([int(time.time()), *(other.date + 1 for other in replaced)])
    saved.cards[card.kanji] = card


def _newer(card: Card, own: Card, undated_before: int) -> tuple[Card, str]:
    """The kept card or the exported one, and why."""
    if own.date > (card.date or undated_before):
        return own, "Your exported story is newer than the kept one, and is used"
    if card.date and own.date >= UNDATED + DAY:
        return card, "Your kept story is newer than the exported one, and is used"
    if not card.date and card.source == "generated":
        return own, "Your exported story is used in place of an undated, model-written kept one"
    card = card.model_copy(update={"date": max(card.date, own.date + 1)})
    return card, "A date is missing, so your kept story is used in place of the exported one"


def for_deck(teacher: Tutor, path: Path, add: Sequence[str] = (), export: Export = None) -> pd.DataFrame:
    """A card for each kanji: the newer of its kept and exported stories, else a new one for those in `add`.

    `path` is the file of kept stories, and `export` the file that the teacher's stories were read from.
    """
    with kept.changing(path) as saved:
        deck = {kanji: exported(teacher, row, saved, export) for kanji, row in newest(teacher.own).items()}
    notices: dict[str, list[str]] = {}
    if repeated := list(teacher.own.kanji[teacher.own.kanji.duplicated()].unique()):
        notices["Of several rows for one kanji, the newest is used, or the last if they have no dates"] = repeated
    for kanji, card in saved.cards.items():
        own = deck.get(card.kanji)
        deck[card.kanji] = card.model_copy(update={"date": card.date or UNDATED})
        if own:
            deck[card.kanji], why = _newer(card, own, saved.undated_before)
            if own.story != card.story:
                notices.setdefault(why, []).append(kanji)
            if deck[card.kanji].source == "generated" and own.source != "generated":
                notices.setdefault("Model-written, so it will not replace your story in Anki", []).append(kanji)
    wanted = [teacher.describe(kanji) for kanji in dict.fromkeys(add) if kanji not in deck]  # all checked first
    for about in wanted:
        if about.kanji[0] not in deck:
            [card] = kept.offer(path, teacher.suggest(about, count=1))
            deck[card.kanji] = card.model_copy(update={"date": UNDATED})  # not chosen, so it replaces nothing
    if unnamed := [kanji for kanji, card in deck.items() if card.meaning.startswith(PLACEHOLDER)]:
        notices["No meaning is known for the card's front; give one with --name KANJI=MEANING"] = unnamed
    if not deck:
        raise KmemError("There is nothing to put in a deck. Give an export, keep a story, or name kanji to add.")
    for notice, affected in notices.items():
        _log.warning("%s (%d): %s", notice, len(affected), " ".join(affected))
    return pd.DataFrame([card.model_dump() for card in deck.values()])
