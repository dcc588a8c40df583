"""Prompts, as Jinja templates. What is filled in is never itself read as a template."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from kmem.errors import KmemError
from kmem.params import PACKAGE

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
