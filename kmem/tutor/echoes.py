"""Whether a generated story repeats its prompt in place of answering it."""

import re
from collections.abc import Sequence

from kmem.support import keywords

NEARBY = 6  # two of a rule's words within so many are taken for the rule

_SMALL = set(keywords.stems("a an the and or of to in on as by for with it is s what about"))
_PROMPT = re.compile(
    r"\b(story for|earlier, for|draft \d|keywords?|mnemonic)\b|\b(story|kanji|meaning|layout|rules?|task|answer)\W*:",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"[(\[]([^()\[\]]*)")


def _telling(text: str) -> set[str]:
    return set(keywords.stems(text)) - _SMALL


def echoes(story: str, kanji: str, wanted: Sequence[str], rules: Sequence[str]) -> bool:
    """`wanted` is the meaning and then the keywords, which a story must name but must also add to."""
    named = set(keywords.stems(" ".join([kanji, *wanted])))
    heading = f"{wanted[0]}: {', '.join(wanted[1:])}"
    if _PROMPT.search(story) or heading.casefold() in story.casefold() or _telling(story) <= named:
        return True
    words = keywords.stems(story)
    asides = set(keywords.stems(" ".join(_ASIDE.findall(story))))
    for rule in rules:
        telling = _telling(rule) - named
        nearby = any(len(telling.intersection(words[n : n + NEARBY])) >= 2 for n in range(len(words)))
        opening = " ".join(keywords.stems(rule)[:3])
        if nearby or telling & asides or f" {opening} " in f" {' '.join(words)} ":
            return True
    return False
