"""Write stories as an Anki deck.

Anki's importer replaces a note, or a note type, only with a newer one. So each note bears the date on which
its story last changed, never that of the deck.
"""

import html
import io
import itertools
import os
import re
import sqlite3
import time
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import genanki
import pandas as pd

from kmem.corpus import koohii
from kmem.support import files
from kmem.support.errors import KmemError
from kmem.tutor.kept import BORROWED

# Anki updates a note only while these ids and the model's fields stay the same.
MODEL_ID, DECK_ID = 1_764_208_351, 1_764_208_352
UNDATED = 1_000_000_000  # seconds since 1970: in 2001, before any real story and any edit in Anki

_MARKS = {
    "own": "",
    "edited": "Model-written, then edited",
    "generated": "Model-written",
    "koohii": "By",
    "adapted": "Adapted from a story by",
}
_FIELDS = ["Meaning", "Kanji", "Keywords", "Story", "Rules", "Mark"]
_FRONT = '<div class="meaning">{{Meaning}}</div>'
_BACK = """{{FrontSide}}<hr id="answer">
<div class="kanji">{{Kanji}}</div>
<div class="keywords">{{Keywords}}</div>
<div class="story">{{Story}}</div>
{{#Mark}}<div class="mark">{{Mark}}</div>{{/Mark}}
{{#Rules}}<div class="rules">{{Rules}}</div>{{/Rules}}"""
_CSS = """
.card { font: 20px/1.5 system-ui, sans-serif; text-align: center; max-width: 32em; margin: 1em auto; }
.meaning { font-size: 1.7em; font-weight: 600; }
.kanji { font: 5em/1.3 "Hiragino Mincho ProN", "Yu Mincho", "Noto Serif CJK JP", serif; }
.keywords { color: #0072b2; }
.nightMode .keywords { color: #56b4e9; }
.story { margin: 1em; }
.mark { display: inline-block; padding: 0.1em 0.9em; border-radius: 1em; font-size: 0.7em;
        background: #fde9c4; color: #5c3d00; }
.mark a { color: inherit; }
.rules { margin: 1em; font-size: 0.7em; opacity: 0.7; }
"""


def write_deck(cards: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write an .apkg with one note a kanji. Importing a rebuilt deck updates those that changed.

    `cards` has kanji, meaning, keywords, story, source (a key of `_MARKS`) and optionally rules, author, date (in
    seconds since 1970) and first, which puts a card at the head of Anki's queue. A card with no date replaces
    only a note that the learner neither wrote nor edited.
    """
    check_replaceable(Path(path))
    if missing := [name for name in ["kanji", "meaning", "keywords", "story", "source"] if name not in cards]:
        raise KmemError(f"The cards have no column named {' or '.join(map(repr, missing))}.")
    model = genanki.Model(
        MODEL_ID,
        "kmem",
        fields=[{"name": name} for name in _FIELDS],
        templates=[{"name": "Recall", "qfmt": _FRONT, "afmt": _BACK}],
        css=_CSS,
    )
    deck = genanki.Deck(DECK_ID, "kmem")
    dates = {}
    for position, card in enumerate(cards.fillna("").to_dict("records")):
        kanji = unicodedata.normalize("NFC", card["kanji"])
        source = card["source"]
        if source not in _MARKS:
            raise KmemError(f"The card for {kanji} has source {source!r}; use one of {', '.join(_MARKS)}.")
        if not kanji.strip() or not card["meaning"].strip():
            raise KmemError(f"Card {position + 1} ({kanji or card['meaning']}) needs a kanji and a meaning.")
        if kanji in dates:
            raise KmemError(f"There are two cards for {kanji}; a deck holds one story a kanji.")
        dates[kanji] = int(card.get("date") or UNDATED)
        if source in BORROWED:  # these keep their order, but all are older than any story of the learner's
            dates[kanji] = dates[kanji] // 10
        keywords = _joined(card["keywords"], " + ")
        rules = _joined(card.get("rules", ""), "\n")
        fields = [_inert(text) for text in [card["meaning"], kanji, keywords, card["story"], rules]]
        fields.append(mark(source, kanji, card.get("author", "")))
        tags = [f"kmem::{source}"]
        if source in ("edited", "generated"):
            tags.append("kmem::model-written")
        due = 0 if card.get("first") else position + 1  # Anki takes cards that tie in the order of their import
        deck.add_note(genanki.Note(model, fields, tags=tags, guid=genanki.guid_for("kmem", kanji), due=due))
    try:
        files.write(Path(path), _package(deck, list(dates.values())))
    except OSError as error:
        raise KmemError(f"Cannot write the deck to {path} ({error.strerror}).") from None


def mark(source: str, kanji: str, author: str) -> str:
    """HTML that says who wrote a story, with the links that Koohii's licence asks for."""
    if not author:
        return _MARKS[source]
    return (
        f'{_MARKS[source]} <a href="{koohii.author_url(author)}">{_inert(author)}</a> on '
        f'<a href="{koohii.kanji_url(kanji)}">Kanji Koohii</a>, <a href="{koohii.LICENCE_URL}">CC BY-NC-SA 3.0</a>'
    )


def _package(deck: genanki.Deck, dates: list[int]) -> bytes:
    """genanki's own package has one date for everything."""
    with closing(sqlite3.connect(":memory:")) as db:
        ids = itertools.count(int(time.time() * 1000))
        genanki.Package(deck).write_to_db(db.cursor(), UNDATED, ids)  # older than any change to the styling
        notes = [note for (note,) in db.execute("SELECT id FROM notes ORDER BY id")]
        db.executemany("UPDATE notes SET mod = ? WHERE id = ?", zip(dates, notes))
        db.commit()
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as package:
            package.writestr("collection.anki2", db.serialize())
            package.writestr("media", "{}")
    return file.getvalue()


def check_replaceable(path: Path) -> None:
    """Refuse any file but a deck that kmem wrote. One that Anki exported has checksums, and may hold edits."""
    if not path.exists():
        return
    unreadable = suppress(zipfile.BadZipFile, zlib.error, KeyError, sqlite3.Error)
    with unreadable, zipfile.ZipFile(path) as package, closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(package.read("collection.anki2"))
        if db.execute("SELECT DISTINCT mid, csum FROM notes").fetchall() == [(MODEL_ID, 0)]:
            return
    raise KmemError(f"{path} is not a deck that kmem made, and is left as it is. Choose another name.")


def _joined(words: str | Iterable[str], separator: str) -> str:
    return words if isinstance(words, str) else separator.join(words)


def _inert(text: str) -> str:
    """HTML that shows the text as it is.

    Anki finds [sound:], [latex] and {{...}} in the HTML, so entities hide them. MathJax reads the
    displayed text instead, but does not join a delimiter across elements.
    """
    text = html.escape(re.sub(r"[\x00-\x08\x0b-\x1f]", "", text))
    text = re.sub(r"[\[\]{}]", lambda bracket: f"&#{ord(bracket[0])};", text)
    return text.replace("\\", "<span>\\</span>").replace("\n", "<br>")
