"""Whether a story names a word, copies another story or repeats itself."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

COPY_WORDS = 12  # a phrase this long in common with a training story is a copy
UNSPACED = "぀-ヿ㐀-鿿"  # kana and kanji, which are written without spaces

_SMALL = {"a", "an", "the", "of", "to", "in", "on", "up", "s"}


def words(text: str) -> list[str]:
    """Lower-case words. In scripts that are written without spaces, each character is one."""
    return re.findall(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+", text.casefold())


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    from nltk.stem.snowball import EnglishStemmer  # nltk takes seconds to import

    return EnglishStemmer().stem(word)


def stems(text: str) -> tuple[str, ...]:
    return tuple(map(_stem, words(text)))


def wanted(stories: pd.DataFrame) -> list[tuple[str, ...]]:
    """What each row's story should name: its meaning and every keyword."""
    return [(meaning, *names) for meaning, names in zip(stories.meaning, stories.keywords)]


def alternatives(keyword: str) -> list[str]:
    """Each name in `rest/やすみ`, without asides as in `lead (metal)`, `vice-` and `made in...`."""
    names = re.split(r"(?<!\d)[/／]|[/／](?!\d)", re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", keyword))
    return [name.strip(" .-?!") for name in names if words(name)] or [keyword]


def bare(keyword: str) -> str:
    """The keyword as a story would say it."""
    return alternatives(keyword)[0]


def missing(story: str, needed: Iterable[str]) -> list[str]:
    """The needed keywords that the story does not name by any alternative, in any case or regular inflection."""
    known = set(stems(story))

    def has(word: str) -> bool:
        stem = _stem(word)
        # The stemmer keeps some forms apart from their word: axes, glued, taller.
        inflected = [_stem(word.removesuffix("e") + ending) for ending in ("es", "ed", "er")]
        in_compound = len(stem) >= 5 and any(other.startswith(stem) for other in known)  # `ear` is not in `earth`
        return in_compound or not known.isdisjoint([stem, *inflected])

    def named(name: str) -> bool:
        parts = set(words(name))
        in_order = all(run in story for run in re.findall(f"[{UNSPACED}]+", name))
        return in_order and all(map(has, parts - _SMALL or parts))

    return [keyword for keyword in needed if not any(map(named, alternatives(keyword)))]


def phrases(stories: Iterable[str], length: int = COPY_WORDS) -> set[tuple[str, ...]]:
    """Every phrase of so many words, or the whole of a shorter story."""
    return {tuple(w[n : n + length]) for w in map(words, stories) for n in range(max(1, len(w) - length + 1))}


def copies(story: str, known: set[tuple[str, ...]]) -> bool:
    return not known.isdisjoint(phrases([story]))


def loops(text: str) -> bool:
    """Whether some four words in a row come three times or more."""
    found = words(text)
    return max(Counter(zip(found, found[1:], found[2:], found[3:])).values(), default=0) >= 3
