"""Prompts, as Jinja templates. What is filled in is never itself read as a template."""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from kmem.corpus import glyphs
from kmem.params import PACKAGE, Params
from kmem.support.errors import KmemError

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def template(name: str, folder: str = "") -> str:
    """The text of a template: a file's, else the one of that name in `folder`, else the bundled one."""
    places = [Path(name)] if Path(name).is_absolute() else [Path(folder, f"{name}.jinja")] if folder else []
    path = next((p for p in places if p.is_file()), PACKAGE / "templates" / f"{name}.jinja")
    return path.read_text(encoding="utf-8-sig")


@cache
def _compiled(text: str) -> Template:
    return _JINJA.from_string(text)


def render(text: str, **fields: Any) -> str:
    try:
        return _compiled(text).render(fields).strip()
    except TemplateError as error:
        raise KmemError(f"Bad prompt template: {error}. Its fields are {', '.join(fields)}.") from None


def for_stories(
    p: Params,
    stories: pd.DataFrame,
    asked: Sequence[Sequence[str]] | None = None,
    examples: Sequence[dict | None] | None = None,
    layout: bool = False,
) -> list[str]:
    """LM1's prompt for each row, with the rules asked of it. It never sees the row's story."""
    text, nothing = template(p.prompt, p.templates), [None] * len(stories)

    def fill(kanji: str, meaning: str, keywords: tuple, rules: tuple, example: dict | None = None) -> str:
        more = {"rules": rules, "example": example, "layout": glyphs.layout(kanji) if layout else ""}
        return render(text, kanji=kanji, meaning=meaning, keywords=keywords, **more)

    shared = cache(fill)  # stories on one kanji then share one string
    rows = zip(stories.kanji, stories.meaning, map(tuple, stories.keywords), asked or nothing, examples or nothing)
    return [
        fill(kanji, meaning, words, tuple(rules or ()), example)
        if example
        else shared(kanji, meaning, words, tuple(rules or ()))
        for kanji, meaning, words, rules, example in rows
    ]


def chosen(rules: Sequence[str], z: np.ndarray) -> list[list[str]]:
    """The rules that each row of z switches on."""
    return [list(compress(rules, row)) for row in z]
