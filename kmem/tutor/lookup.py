"""The kanji that a learner may mean by what they typed: a word, a reading, a frame number or a meaning."""

import unicodedata
from functools import cache
from pathlib import Path

import pandas as pd

from kmem.corpus import koohii
from kmem.support import keywords

MOST = 8
_TO_HIRAGANA = {katakana: katakana - 0x60 for katakana in range(ord("ァ"), ord("ヶ") + 1)}


def is_kanji(text: str) -> bool:
    """Whether this is one kanji or radical."""
    return len(text) == 1 and unicodedata.name(text, "").startswith(("CJK", "KANGXI", "IDEOGRAPHIC ITERATION"))


@cache
def _index(downloads: Path) -> dict[str, list[str]]:
    """The book's kanji by frame number, meaning and reading. やす.む is under やすむ and its stem, `やす.`."""
    index: dict[str, list[str]] = {}
    for fields in pd.read_csv(koohii.fetch("database.csv", downloads), usecols=["flds"]).flds.str.split("\x1f"):
        frame, meaning, kanji = fields[2:5]
        keys = [frame, meaning.casefold()]
        for reading in "、".join(fields[16:18]).translate(_TO_HIRAGANA).replace("-", "").split("、"):
            stem, dot, ending = reading.partition(".")
            keys += [stem + ending, stem + dot]
        for key in keys:
            index.setdefault(key, []).append(kanji[0])  # a few frames have two forms
    return index


def choices(text: str, meanings: dict[str, str], downloads: Path) -> list[str]:
    """The likeliest first. The corpus is fetched only if `meanings`, by kanji, has no answer."""
    text = unicodedata.normalize("NFKC", text).casefold().lstrip("#")
    if not keywords.words(text):
        return []
    named = [kanji for kanji, meaning in meanings.items() if not keywords.missing(meaning, [text])]
    found = [character for character in text if is_kanji(character)]
    if not text.isdigit():
        found += sorted(named, key=lambda kanji: abs(len(meanings[kanji]) - len(text)))
    if not found:
        text = text.translate(_TO_HIRAGANA)
        found = _index(downloads).get(text) or _index(downloads).get(f"{text[:-1]}.", [])
    return list(dict.fromkeys(found))[:MOST]
