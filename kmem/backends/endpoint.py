"""An OpenAI-compatible server: its address, its settings and its key."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from kmem.backends.machine import Machine
from kmem.params import Params
from kmem.support.errors import KmemError

NO_KEY = "no-key-was-set"
LIMIT = "max_completion_tokens"

REFUSED = "refused"
CUT_OFF = "cut off by the token limit"
TOO_LONG = "too long for the model's context"
EMPTY = "empty"
MALFORMED = "not in the form asked for"


@dataclass(frozen=True)
class Endpoint:
    """A model at an address. It holds no key."""

    role: str
    model: str
    url: str
    settings: dict[str, Any]  # sent with every request, but LIMIT is only the most that one may ask for
    concurrency: int = field(compare=False)
    max_calls: int = field(compare=False)
    max_tokens: int = field(compare=False)
    machine: Machine = field(compare=False, repr=False)

    @classmethod
    def from_params(cls, p: Params, machine: Machine, role: Literal["lm2", "judge", "moderation"]) -> "Endpoint":
        url = getattr(p, f"{role}_url")
        if not url and role == "lm2":
            url = os.environ.get("OPENAI_BASE_URL", "")
        if not re.fullmatch(r"https?://[^\s@?]+", url):
            raise KmemError(f"{role}_url must be an http(s) address, with no password or key in it.")
        settings: dict[str, dict[str, Any]] = {
            "lm2": {
                LIMIT: p.reply_tokens,
                "temperature": p.lm2_temperature,
                "reasoning_effort": p.lm2_reasoning or None,
            },
            "judge": {LIMIT: p.judge_tokens, "temperature": 0},
            "moderation": {},
        }
        given = {name: value for name, value in settings[role].items() if value is not None}
        return cls(role, getattr(p, role), url.rstrip("/"), given, p.concurrency, p.max_calls, p.max_tokens, machine)

    def __str__(self) -> str:
        return f"{self.role} ({self.model} at {self.url})"


class BadReply(Exception):
    """Why a prompt has no good reply. `text` is as much as came of one that was cut off."""

    def __init__(self, reason: str, text: str = "", final: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.text = text
        self.final = final  # asking again would be no use


def is_openai(url: str) -> bool:
    return urlsplit(url)[:2] == ("https", "api.openai.com")


def key(endpoint: Endpoint) -> str:
    """The role's own key; else OpenAI's, but only for OpenAI or OPENAI_BASE_URL; else a placeholder."""
    names = [f"KMEM_{endpoint.role.upper()}_KEY"]
    if is_openai(endpoint.url) or endpoint.url == os.environ.get("OPENAI_BASE_URL", "").rstrip("/"):
        names.append("OPENAI_API_KEY")
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", value):
                raise KmemError(f"{name} holds a space or another character that no key has.")
            return value
    if is_openai(endpoint.url):
        raise KmemError(f"{endpoint} needs a key. Set {' or '.join(names)}.")
    return NO_KEY
