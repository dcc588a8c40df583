"""What a kanji and its components are called, for one learner. Their own words win over the book's."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from kmem.corpus import glyphs
from kmem.model import Model
from kmem.support.errors import KmemError

LONGEST = 300  # characters in a kanji, its meaning and its keywords together


class Unnamed(KmemError):
    """A kanji cannot be written for until the learner names these parts. `meaning` is the kanji itself."""

    def __init__(self, kanji: str, parts: list[str]) -> None:
        asked = ({"meaning": "a meaning", "keywords": "keywords"}.get(x, f"a name for {x}") for x in parts)
        super().__init__(f"{kanji} needs {' and '.join(asked)}.")
        self.parts = parts


@dataclass
class Names:
    model: Model
    own: pd.DataFrame
    given: dict[str, str]  # components that the learner has named

    @cached_property
    def _own(self) -> dict[str, dict]:
        return {row["kanji"]: row for row in self.own.to_dict("records")}

    @cached_property
    def _book_names(self) -> dict[str, str]:
        """What the corpus calls each component: its commonest keyword, else its meaning as a kanji."""
        book, seen = self.model.book, Counter[tuple[str, str]]()
        for kanji, words in book.keywords.items():
            if len(words) and len(parts := glyphs.components(kanji)) == len(words):
                seen.update(zip(parts, words))
        return book.meaning.to_dict() | {part: word for (part, word), _ in reversed(seen.most_common())}

    def _own_name(self, part: str) -> str:
        name = self.given.get(part) or self._own.get(part, {}).get("meaning", "")
        return "" if name.startswith("Unicode #") else name  # the site's placeholder

    def _keywords(self, kanji: str) -> tuple[list[str], list[str]]:
        """The kanji's keywords, and what must be named before they are complete."""
        parts, marked = glyphs.components(kanji), self._own.get(kanji, {}).get("keywords", [])
        if len(marked) >= max(2, len(set(parts))):  # their own story marks them all
            return marked, []
        own = [self._own_name(part) for part in parts]
        if known := self.model.keywords(kanji):
            by_meaning = dict(zip(map(self.model.book.meaning.get, parts), own))
            by_place = {word: name for word, name in zip(known, own) if len(parts) == len(known) and name not in known}
            return [by_meaning.get(word) or by_place.get(word) or word for word in known], []
        names = {part: name or self._book_names.get(part, "") for part, name in zip(parts, own)}
        return list(names.values()), [part for part in names if not names[part]] if parts else ["keywords"]

    def describe(self, kanji: str, meaning: str = "", words: Sequence[str] = ()) -> pd.DataFrame:
        """One row of kanji, meaning and keywords. Raises Unnamed if something has no name."""
        kanji = unicodedata.normalize("NFC", kanji.strip())
        if not kanji or len(kanji + meaning + "".join(words)) > LONGEST:
            raise KmemError(f"Give one kanji or word, with at most {LONGEST} characters of meaning and keywords.")
        meaning = meaning.strip() or self._own_name(kanji) or self.model.book.meaning.get(kanji, "")
        typed = [word.strip() for word in words if word.strip()]
        words, unnamed = (typed, []) if typed else self._keywords(kanji)
        if unnamed or not meaning:
            raise Unnamed(kanji, unnamed if meaning else ["meaning", *unnamed])
        return pd.DataFrame({"kanji": [kanji], "meaning": [meaning], "keywords": [list(dict.fromkeys(words))]})
