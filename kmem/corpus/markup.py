"""The marks in a Kanji Koohii story: #keyword#, *primitive* and {link}."""

import re
from itertools import pairwise

from kmem.support import keywords

_LINK = re.compile(r"\(?\{[^{}]+\}\)?")


def plain(story: str) -> str:
    """The story on one line, without its paired marks."""
    # A web address keeps its #. No cell holds a NUL, so that can stand in for it.
    story = re.sub(r"https?://\S+", lambda address: re.sub(r"#(?=\w)", "\0", address[0]), story)
    for mark in "#*":
        story = _pairs(story, mark).sub(r"\g<text>", story)
    story = re.sub(r"\{(\d+)\}", r"frame \1", story)
    story = re.sub(r"\{([^{}]+)\}", r"\1", story)
    return " ".join(story.replace("\0", "#").replace(r"\t", " ").split())


def primitives(story: str, meaning: str) -> tuple[str, ...]:
    """The distinct *primitives* that a story marks, other than the meaning. `tree` and `trees` are one."""
    marks = list(_pairs(story, "*").finditer(story))
    glosses = set()  # the character beside its name, as in *person* (*{人}*)
    for left, right in pairwise(marks):
        characters = [mark for mark in (left, right) if re.fullmatch(rf"\W*[{keywords.UNSPACED}]\W*", mark["text"])]
        if len(characters) == 1 and not story[left.end() : right.start()].strip(" (["):
            glosses.add(characters[0])
    found: dict[tuple[str, ...], str] = {}
    for mark in marks:
        if mark not in glosses:
            name = plain(_LINK.sub("", mark["text"]).strip() or mark["text"]).strip(" .,;:!?")
            found.setdefault(keywords.stems(name), name)
    for name in ["", meaning, *keywords.alternatives(meaning)]:
        found.pop(keywords.stems(name), None)
    return tuple(found.values())


def _pairs(story: str, mark: str) -> re.Pattern[str]:
    """Marks pair from the left whatever lies between, as on the site, except in `2 * 5` and `#1 or #2`.

    An odd number means that one is stray. Then the marks that hug their text are the pairs, if there are as many.
    """
    hugging = rf"(?=\S)[^{mark}]++(?<=\S)"
    tight = re.compile(rf"([{mark}]{{1,3}})(?P<text>{hugging})\1")
    loose = re.compile(rf"([{mark}]{{1,3}})(?P<text>{hugging}|(?! ?\d)[^{mark}]++)\1")
    if story.count(mark) % 2 and len(tight.findall(story)) >= len(loose.findall(story)):
        return tight
    return loose
