"""The kanji that a learner may mean by what they typed: a word, a frame number or a meaning."""

import re
import unicodedata
from functools import cache

import pandas as pd

from kmem.corpus import koohii
from kmem.support import keywords

MOST = 8


def is_kanji(text: str) -> bool:
    """Whether this is one kanji or radical."""
    return len(text) == 1 and unicodedata.name(text, "").startswith(("CJK", "KANGXI", "IDEOGRAPHIC ITERATION"))


@cache
def _frames() -> dict[int, str]:
    notes = pd.read_csv(koohii.fetch("database.csv"), usecols=["flds"]).flds.str.split("\x1f")
    return {int(fields[2]): fields[4] for fields in notes}


def choices(text: str, meanings: dict[str, str]) -> list[str]:
    """The likeliest first. `meanings` has the meaning of each kanji that is known."""
    if re.fullmatch(r"#?\d{1,6}", text):
        number = int(text.lstrip("#"))
        if is_kanji(chr(number)):  # Koohii numbers a kanji that is not in the book by its code point
            return [chr(number)]
        return [_frames()[number]] if number in _frames() else []
    found = [character for character in text if is_kanji(character)]
    if keywords.words(text):
        named = [kanji for kanji, meaning in meanings.items() if not keywords.missing(meaning, [text])]
        found += sorted(named, key=lambda kanji: abs(len(meanings[kanji]) - len(text)))
    return list(dict.fromkeys(found))[:MOST]
