"""Whether a story names a word, and whether it copies another story."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

_SMALL = {"a", "an", "the", "of", "to", "in", "on", "up", "s"}
COPY_WORDS = 12  # a run this long in common with a training story is a copy


def words(text: str) -> list[str]:
    """Lower-case words. In scripts that are written without spaces, each character is one."""
    return re.findall(r"[぀-ヿ㐀-鿿]|[^\W_぀-ヿ㐀-鿿]+", text.casefold())


def wanted(stories: pd.DataFrame) -> list[tuple[str, ...]]:
    """What each row's story should name: its meaning and every keyword."""
    return [(meaning, *names) for meaning, names in zip(stories.meaning, stories.keywords)]


def bare(keyword: str) -> str:
    """A keyword without the book's asides, as in `lead (metal)`, `vice-` and `made in...`."""
    return re.sub(r"\(.*?\)", "", keyword).strip(" .-?!") or keyword


@lru_cache(maxsize=1 << 16)
def _stems(keyword: str) -> list[re.Pattern[str]]:
    parts = words(bare(keyword))
    stems = [re.sub(r"(?<=.{3})(ies|ing|ed|es|e|y|(?<!s)s)$", "", w) for w in parts if w not in _SMALL] or parts
    ending = r"(\w?(s|es|ed|ing|er|ers)|e|y|ies|ied)?\b"  # a short stem would else match any longer word
    return [re.compile(rf"\b{re.escape(stem)}{ending if len(stem) < 5 else ''}") for stem in stems]


def missing(story: str, needed: Iterable[str]) -> list[str]:
    """The needed words that the story does not name, in any case or regular inflection."""
    text = " ".join(words(story))
    return [keyword for keyword in needed if not all(stem.search(text) for stem in _stems(keyword))]


def runs(stories: Iterable[str], length: int = COPY_WORDS) -> set[tuple[str, ...]]:
    """Every run of so many words, or the whole of a shorter story."""
    return {tuple(w[n : n + length]) for w in map(words, stories) for n in range(max(1, len(w) - length + 1))}


def copies(story: str, known: set[tuple[str, ...]]) -> bool:
    return not known.isdisjoint(runs([story]))
