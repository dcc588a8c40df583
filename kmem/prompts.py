"""Prompts, as Jinja templates. What is filled in is never itself read as a template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from jinja2.sandbox import SandboxedEnvironment

from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE

Asked = Sequence[Sequence[str]]  # for each story, the rules in its prompt

_JINJA = SandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_compiled = cache(_JINJA.from_string)


@dataclass(frozen=True)
class Template:
    text: str
    subject: str = "kanji"  # what a story helps to remember

    @classmethod
    def load(cls, name: str, folder: str = "", subject: str = "kanji") -> "Template":
        """A file's template, else the one of that name in `folder`, else the bundled one."""
        if Path(name).is_absolute():
            path = Path(name)
        elif folder and Path(folder, f"{name}.jinja").is_file():
            path = Path(folder, f"{name}.jinja")
        else:
            path = PACKAGE / "templates" / f"{name}.jinja"
        return cls(path.read_text(encoding="utf-8-sig"), subject)

    def render(self, **fields: Any) -> str:
        fields |= {"subject": self.subject, "Subject": self.subject[:1].upper() + self.subject[1:]}
        if self.subject == "kanji":
            fields |= {"subjects": "kanji", "of_language": " of Japanese"}
        else:
            fields |= {"subjects": f"each {self.subject}", "of_language": ""}
        try:
            return _compiled(self.text).render(fields).strip()
        except jinja2.TemplateError as error:
            raise KmemError(f"Bad prompt template: {error}. Its fields are {', '.join(fields)}.") from None

    def for_stories(self, stories: pd.DataFrame, asked: Asked | None = None) -> list[str]:
        """LM1's prompt for each row, with the rules asked of it. It never sees the row's story.

        If the table has an `earlier` column, those stories are shown too. `example` is the last of them.
        """

        def fill(kanji: str, meaning: str, keywords: tuple, rules: tuple, earlier: Sequence[dict] = ()) -> str:
            about = {"kanji": kanji, "meaning": meaning, "keywords": keywords}
            return self.render(**about, rules=rules, earlier=earlier, example=earlier[-1] if earlier else None)

        fill_once = cache(fill)  # stories on one kanji then share one string
        prompts = []
        for row, rules in zip(stories.itertuples(), asked or [()] * len(stories), strict=True):
            fields = (row.kanji, row.meaning, tuple(row.keywords), tuple(rules))
            earlier = getattr(row, "earlier", ())
            prompts.append(fill(*fields, earlier) if earlier else fill_once(*fields))
        return prompts


def chosen(rules: Sequence[str], z: np.ndarray) -> list[list[str]]:
    """The rules that each row of z switches on."""
    return [list(compress(rules, row)) for row in z]
