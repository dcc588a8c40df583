"""Suggesting stories for one learner, and keeping the ones that they choose."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from kmem import glyphs, keywords, mirror, prompts, selection, store
from kmem.chat import UNFINISHED, Chat
from kmem.errors import KmemError
from kmem.fitted import Fitted
from kmem.params import project

CANDIDATES = 6  # for each story offered, in each round
ROUNDS = 4
LONGEST = 5000  # characters in a kept story, as in a file that is read
NO_STORIES = pd.DataFrame(columns=["kanji", "meaning", "keywords", "story"])


class Unnamed(KmemError):
    """A kanji cannot be written for until the learner names these parts. `meaning` is the kanji itself."""

    def __init__(self, kanji: str, parts: list[str]) -> None:
        asked = (
            "a meaning" if x == "meaning" else "keywords" if x == "keywords" else f"a name for {x}"
            for x in parts
        )
        super().__init__(f"{kanji} needs {' and '.join(asked)}.")
        self.parts = parts


@dataclass
class Tutor:
    model: Fitted
    own: pd.DataFrame = field(default_factory=lambda: NO_STORIES)
    liked: Sequence[str] = ()
    names: dict[str, str] = field(default_factory=dict)  # components that the learner has named
    writer: Chat | None = None  # in place of the fitted LM1

    @cached_property
    def style(self) -> mirror.Style:
        described = [self._known(k) or words for k, words in zip(self.own.kanji, self.own.keywords)]
        return mirror.style(self.model, self.own.assign(keywords=described), self.liked)

    @cached_property
    def _mine(self) -> dict[str, dict]:
        return self.own.drop_duplicates("kanji", keep="last").set_index("kanji").to_dict("index")

    @cached_property
    def _book_names(self) -> dict[str, str]:
        """What the corpus calls each component: its commonest keyword, else its meaning as a kanji."""
        book, seen = self.model.book, Counter[tuple[str, str]]()
        for kanji, words in book.keywords.items():
            if len(words) and len(parts := glyphs.components(kanji)) == len(words):
                seen.update(zip(parts, words))
        return book.meaning.to_dict() | {part: word for (part, word), _ in reversed(seen.most_common())}

    def _known(self, kanji: str) -> list[str]:
        return list(self.model.book.keywords.get(kanji, []))

    def _own_name(self, part: str) -> str:
        name = self.names.get(part) or self._mine.get(part, {}).get("meaning", "")
        return "" if name.startswith("Unicode #") else name  # the site's placeholder

    def describe(self, kanji: str, meaning: str = "", words: Sequence[str] = ()) -> pd.DataFrame:
        """One row of kanji, meaning and keywords. The learner's own words win over the book's."""
        kanji, book = unicodedata.normalize("NFC", kanji.strip()), self.model.book
        if not kanji or len(kanji + meaning + "".join(words)) > 300:
            raise KmemError("Give one kanji or word, with at most 300 characters of meaning and keywords.")
        meaning = meaning.strip() or self._own_name(kanji) or book.meaning.get(kanji, "")
        parts, marked = glyphs.components(kanji), self._mine.get(kanji, {}).get("keywords", [])
        words = [w.strip() for w in words if w.strip()] or (
            marked if len(marked) >= max(2, len(set(parts))) else []
        )
        unnamed = [] if meaning else ["meaning"]
        if not words and (known := self._known(kanji)):
            renamed = {book.meaning.get(part): self._own_name(part) for part in parts}
            aligned = (
                [self._own_name(part) for part in parts] if len(parts) == len(known) else [""] * len(known)
            )
            words = [
                renamed.get(word) or (own if own not in known else "") or word
                for word, own in zip(known, aligned)
            ]
        elif not words:
            words = [self._own_name(part) or self._book_names.get(part, "") for part in parts]
            unnamed += (
                [part for part, word in dict(zip(parts, words)).items() if not word]
                if parts
                else ["keywords"]
            )
        if unnamed:
            raise Unnamed(kanji, unnamed)
        return pd.DataFrame(
            {"kanji": [kanji], "meaning": [meaning], "keywords": [list(dict.fromkeys(words))]}
        )

    def favourites(self, kanji: str) -> list[str]:
        """The rules, likeliest first for this learner on this kanji."""
        logits = self.style.h + self.model.traits.of_kanji([kanji])[0]
        return [self.model.rules[k] for k in np.argsort(-logits, kind="stable")]

    def suggest(
        self, about: pd.DataFrame, rules: Sequence[str] | None = None, count: int = 3, seed: int = 0
    ) -> pd.DataFrame:
        """Different stories that name the meaning and every keyword, each with the `rules` asked of it.

        Given no rules, each story takes one of the learner's favourites. Fewer come back only if the writer
        fails in every round.
        """
        rules = self.liked or None if rules is None else rules
        pool, size = (
            (self.favourites(about.kanji[0]), 1) if rules is None else (list(rules), min(3, len(rules)))
        )
        asked = [
            sorted((pool[(n * size + i) % len(pool)] for i in range(size)), key=self.model.rules.index)
            for n in range(count)
        ]
        found: dict[int, str] = {}
        for attempt in range(ROUNDS):
            if waiting := [n for n in range(count) if n not in found]:
                rows = about.iloc[[0] * len(waiting)]
                for row, story in self._drafts(rows, [asked[n] for n in waiting], seed, attempt):
                    if keywords.words(story) not in map(keywords.words, found.values()):
                        found.setdefault(waiting[row], story)
        if not found:
            raise KmemError(
                f"No story named every keyword of {about.kanji[0]}. Try another seed or plainer keywords."
            )
        table = about.iloc[[0] * len(found)].reset_index(drop=True)
        return table.assign(story=[found[n] for n in sorted(found)], rules=[asked[n] for n in sorted(found)])

    def _drafts(
        self, rows: pd.DataFrame, asked: list[list[str]], seed: int, attempt: int
    ) -> list[tuple[int, str]]:
        """(row, story) for every draft that names all its words, best first."""
        p, turn = self.model.p, seed * ROUNDS + attempt
        if self.writer:
            texts = prompts.for_stories(p.model_copy(update={"prompt": "long"}), rows, asked)
            replies = self.writer.write(
                [f"{text}\n\n(Draft {turn + 1}.{n + 1})" for n, text in enumerate(texts)]
            )
            wanted = [rows.meaning.iloc[0], *rows.keywords.iloc[0]]
            return [
                (n, s)
                for n, s in enumerate(replies)
                if not (keywords.missing(s, wanted) or s.endswith(UNFINISHED))
            ]
        draws = CANDIDATES * len(asked) // len({*map(tuple, asked)})  # rows with one prompt share their draws
        settings = {
            "seed": turn,
            "candidates": draws,
            "candidate_tokens": 48 + 16 * attempt,
            "nudge": p.nudge + 2 * attempt,
        }
        table = selection.ranked(
            p.model_copy(update=settings), self.model.lm, rows, asked, self.model.library
        )
        return list(zip(table.row[table.passed], table.story[table.passed]))


def kept_file(setting: str = "") -> Path:
    return Path(setting).expanduser() if setting else project() / "kept.json"


def kept(path: Path) -> dict[str, dict]:
    """The kept cards, by kanji."""
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == 1:
            return dict(record["cards"])
    except (ValueError, KeyError, TypeError):
        pass
    raise KmemError(f"{path} is not a file of kept stories that this kmem can read. It was left as it is.")


def keep(path: Path, card: dict) -> None:
    """Save a card at once, in place of any earlier one for its kanji."""
    if not 0 < len(card["story"].strip()) <= LONGEST:
        raise KmemError(f"A story to keep has 1 to {LONGEST:,} characters.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        cards = kept(path) | {card["kanji"]: card}
        store.write(path, json.dumps({"format": 1, "cards": cards}, ensure_ascii=False, indent=1))


def cards(tutor: Tutor, saved: dict[str, dict], add: Sequence[str] = ()) -> pd.DataFrame:
    """A card for each kanji: the kept story, else the learner's own, else a new one for those in `add`."""
    deck = {
        k: {
            "kanji": k,
            "meaning": row["meaning"],
            "keywords": row["keywords"] or tutor._known(k),
            "story": row["story"],
        }
        | {"source": "own", "rules": []}
        for k, row in tutor._mine.items()
    } | saved
    wanted = [tutor.describe(kanji) for kanji in dict.fromkeys(add) if kanji not in deck]  # all checked first
    for about in wanted:
        deck[about.kanji[0]] = tutor.suggest(about, count=1).iloc[0].to_dict() | {"source": "generated"}
    if not deck:
        raise KmemError(
            "There is nothing to put in a deck. Give an export, keep a story, or name kanji to add."
        )
    return pd.DataFrame(deck.values())
