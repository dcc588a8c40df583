"""What a kanji and its components are called, for one learner. Their own words win over the book's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from kmem.corpus import glyphs
from kmem.corpus.reading import is_placeholder
from kmem.support.errors import KmemError

LONGEST = 300  # characters in a kanji, its meaning and its keywords together
NO_STORIES = pd.DataFrame(columns=["kanji", "meaning", "keywords", "story"])


class Unnamed(KmemError):
    """A kanji cannot be written for until the learner names these parts. `meaning` is the kanji itself."""

    def __init__(self, kanji: str, parts: list[str]) -> None:
        wording = {"meaning": "a meaning", "keywords": "keywords"}
        asked = [wording.get(part, f"a name for {part}") for part in parts]
        super().__init__(f"{kanji} needs {' and '.join(asked)}.")
        self.parts = parts


def split(typed: str) -> list[str]:
    """Keywords that were typed with semicolons between them, or else with commas."""
    separator = "[;；]" if re.search("[;；]", typed) else "[,，、]"
    return [word.strip() for word in re.split(separator, typed) if word.strip()]


def marks_all(kanji: str, marked: Sequence[str]) -> bool:
    """Whether a story marks enough *primitives* for them to be the kanji's keywords."""
    return len(marked) >= max(2, len(set(glyphs.components(kanji))))


def newest(own: pd.DataFrame) -> dict[str, dict]:
    """Each kanji's newest row, or its last where dates do not tell, in the order of the file."""
    rows = dict.fromkeys(own.kanji, dict[str, object]())
    if "date" in own:
        own = own.sort_values("date", kind="stable", na_position="first")
    return rows | {row["kanji"]: row for row in own.to_dict("records")}


@dataclass
class Names:
    book: pd.DataFrame  # by kanji: its meaning and keywords
    own: pd.DataFrame
    given: dict[str, str]  # components that the learner has named

    @cached_property
    def _own(self) -> dict[str, dict]:
        return newest(self.own)

    @cached_property
    def _book_names(self) -> dict[str, str]:
        """What the corpus calls each component: its commonest keyword, else its meaning as a kanji."""
        seen = Counter[tuple[str, str]]()
        for kanji, words in self.book.keywords.items():
            parts = glyphs.components(kanji)
            if len(parts) == len(words):
                seen.update(zip(parts, words))
        return self.book.meaning.to_dict() | {part: word for (part, word), _ in reversed(seen.most_common())}

    def _own_name(self, part: str) -> str:
        name = self.given.get(part) or self._own.get(part, {}).get("meaning", "")
        return "" if is_placeholder(name) else name

    def meaning(self, kanji: str) -> str:
        return self._own_name(kanji) or self.book.meaning.get(kanji, "")

    def listed(self, kanji: str) -> list[str]:
        """The book's keywords."""
        return list(self.book.keywords.get(kanji, []))

    def _keywords(self, kanji: str) -> tuple[list[str], list[str]]:
        """The kanji's keywords, and what must be named before they are complete."""
        parts = glyphs.components(kanji)
        marked = self._own.get(kanji, {}).get("keywords", [])
        if marks_all(kanji, marked):
            return marked, []
        own = [self._own_name(part) for part in parts]
        if known := self.listed(kanji):
            by_meaning = dict(zip(map(self.book.meaning.get, parts), own))
            by_place = {word: name for word, name in zip(known, own) if len(parts) == len(known) and name not in known}
            return [by_meaning.get(word) or by_place.get(word) or word for word in known], []
        if not parts:
            return [], ["keywords"]
        names = {part: name or self._book_names.get(part, "") for part, name in zip(parts, own)}
        return list(names.values()), [part for part in names if not names[part]]

    def describe(self, kanji: str, meaning: str = "", words: Sequence[str] = ()) -> pd.DataFrame:
        """One row of kanji, meaning and keywords. Raises Unnamed if something has no name."""
        kanji = unicodedata.normalize("NFC", kanji.strip())
        if not kanji or len(kanji + meaning + "".join(words)) > LONGEST:
            raise KmemError(f"Give one kanji or word, with at most {LONGEST} characters of meaning and keywords.")
        meaning = meaning.strip() or self.meaning(kanji)
        words = [word.strip() for word in words if word.strip()]
        unnamed: list[str] = []
        if not words:
            words, unnamed = self._keywords(kanji)
        if not meaning:
            unnamed = ["meaning", *unnamed]
        if unnamed:
            raise Unnamed(kanji, unnamed)
        return pd.DataFrame({"kanji": [kanji], "meaning": [meaning], "keywords": [list(dict.fromkeys(words))]})
