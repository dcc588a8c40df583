"""Write stories as an Anki deck."""

import html
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import genanki
import pandas as pd

from kmem.support import files
from kmem.support.errors import KmemError

# Anki updates a note only while these ids and the model's fields stay the same.
MODEL_ID, DECK_ID = 1_764_208_351, 1_764_208_352

_MARKS = {"own": "", "edited": "Model-written, then edited", "generated": "Model-written"}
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
.rules { margin: 1em; font-size: 0.7em; opacity: 0.7; }
"""


def write_deck(cards: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write an .apkg with one note a kanji. Importing a rebuilt deck updates those notes.

    `cards` has kanji, meaning, keywords, story, source (own, edited or generated) and optionally rules.
    """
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
    seen = set()
    for position, card in enumerate(cards.fillna("").to_dict("records")):
        kanji, source = unicodedata.normalize("NFC", card["kanji"]), card["source"]
        if source not in _MARKS:
            raise KmemError(f"The card for {kanji} has source {source!r}; use one of {', '.join(_MARKS)}.")
        if not kanji.strip() or not card["meaning"].strip():
            raise KmemError(f"Card {position + 1} ({kanji or card['meaning']}) needs a kanji and a meaning.")
        if kanji in seen:
            raise KmemError(f"There are two cards for {kanji}; a deck holds one story a kanji.")
        seen.add(kanji)
        keywords, rules = _joined(card["keywords"], " + "), _joined(card.get("rules", ""), "\n")
        fields = [_inert(text) for text in [card["meaning"], kanji, keywords, card["story"], rules, _MARKS[source]]]
        tags = [f"kmem::{source}"] + (["kmem::model-written"] if _MARKS[source] else [])
        deck.add_note(genanki.Note(model, fields, tags=tags, guid=genanki.guid_for("kmem", kanji), due=position))
    try:
        with files.atomic(Path(path)) as scratch:
            genanki.Package(deck).write_to_file(scratch)
    except OSError as error:
        raise KmemError(f"Cannot write the deck to {path} ({error.strerror}).") from None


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
