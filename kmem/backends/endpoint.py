"""An OpenAI-compatible server: its address, its key, one request, and what its errors mean."""

import os
import re
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from pydantic_core import from_json

from kmem.backends.machine import Machine
from kmem.params import Params
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from openai import OpenAI

RETRIES = 6  # the SDK's own, with backoff, after a rate limit, a server error or a lost connection
TIMEOUT = 300
NO_KEY = "no-key-was-set"

REFUSED, CUT_OFF, TOO_LONG = "refused", "cut off by the token limit", "too long for the model's context"
EMPTY, MALFORMED = "empty", "not in the form asked for"
_QUOTA = re.compile("insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|billing_not_active")
_ONE_PROMPT = {  # what a 400 says when the fault lies with one prompt, not with the settings
    REFUSED: "content_filter|content_policy|invalid_prompt",
    TOO_LONG: "context.(length|size)",
    CUT_OFF: "output limit was reached",
}


@dataclass(frozen=True)
class Endpoint:
    """A model at an address. It holds no key."""

    role: str
    model: str
    url: str
    settings: dict[str, Any]  # sent with every request
    concurrency: int = field(compare=False)
    max_calls: int = field(compare=False)
    max_tokens: int = field(compare=False)
    machine: Machine = field(compare=False, repr=False)

    @classmethod
    def from_params(cls, p: Params, machine: Machine, role: Literal["lm2", "judge", "moderation"]) -> "Endpoint":
        url = getattr(p, f"{role}_url") or (os.environ.get("OPENAI_BASE_URL", "") if role == "lm2" else "")
        if not re.fullmatch(r"https?://[^\s@?]+", url):
            raise KmemError(f"{role}_url must be an http(s) address, with no password or key in it.")
        settings: dict[str, dict[str, Any]] = {
            "lm2": {
                "max_completion_tokens": p.reply_tokens,
                "temperature": p.lm2_temperature,
                "reasoning_effort": p.lm2_reasoning or None,
            },
            "judge": {"max_completion_tokens": p.judge_tokens, "temperature": 0},
            "moderation": {},
        }
        given = {name: value for name, value in settings[role].items() if value is not None}
        return cls(role, getattr(p, role), url.rstrip("/"), given, p.concurrency, p.max_calls, p.max_tokens, machine)

    def __str__(self) -> str:
        return f"{self.role} ({self.model} at {self.url})"


class BadReply(Exception):
    """Why a prompt has no good reply. `text` is as much as came of one that was cut off."""

    def __init__(self, reason: str, text: str = "") -> None:
        super().__init__(reason)
        self.reason, self.text = reason, text


def key(endpoint: Endpoint) -> str:
    """The role's own key; else OpenAI's, but only for OpenAI or OPENAI_BASE_URL; else a placeholder."""
    names = [f"KMEM_{endpoint.role.upper()}_KEY"]
    openais = urlsplit(endpoint.url)[:2] == ("https", "api.openai.com")
    if openais or endpoint.url == os.environ.get("OPENAI_BASE_URL", "").rstrip("/"):
        names.append("OPENAI_API_KEY")
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", value):
                raise KmemError(f"{name} holds a space or another character that no key has.")
            return value
    if openais:
        raise KmemError(f"{endpoint} needs a key. Set {' or '.join(names)}.")
    return NO_KEY


def connect(endpoint: Endpoint, stopped: threading.Event) -> "OpenAI":
    import openai

    def skip_vain_retries(response: Any) -> None:
        if stopped.is_set() or (response.status_code == 429 and _QUOTA.search(str(response.read()))):
            response.headers["x-should-retry"] = "false"

    return openai.OpenAI(
        api_key=key(endpoint),
        base_url=endpoint.url,
        max_retries=RETRIES,
        timeout=openai.Timeout(TIMEOUT, connect=10),
        http_client=openai.DefaultHttpxClient(event_hooks={"response": [skip_vain_retries]}),
    )


def _fault(endpoint: Endpoint, status: int, said: str) -> Exception:
    """What an HTTP error means to the user."""
    role = endpoint.role
    if status == 400:
        for reason, pattern in _ONE_PROMPT.items():
            if re.search(pattern, said):
                return BadReply(reason)
    if status == 401:  # its body often quotes part of the key
        return KmemError(f"{endpoint} wants a valid key (401). Set KMEM_{role.upper()}_KEY.")
    if _QUOTA.search(said):
        cause = "has no quota left. Add credit or raise the spending limit"
    elif status == 429:
        cause = "is still limiting the rate of calls. Lower `concurrency`, or wait"
    elif status == 404:
        cause = f"has no such model or path. Check `{role}`, and that `{role}_url` ends in /v1"
    else:
        cause = "failed" if status >= 500 else "rejected the request"
    return KmemError(f"{endpoint} {cause}. It said ({status}): {' '.join(said.split())[:300]}")


def post(endpoint: Endpoint, client: "OpenAI", path: str, body: dict[str, Any]) -> dict[str, Any]:
    """The server's JSON object, or an empty one. The key is taken out of whatever comes back."""
    import openai

    try:
        text = client.post(path, body=body, cast_to=str)
    except openai.APIStatusError as error:
        said = str(error.body or "nothing").replace(client.api_key, "[key]")
        raise _fault(endpoint, error.status_code, said) from None
    except openai.APIConnectionError as error:
        raise KmemError(f"{endpoint} does not answer. {error.message} Is the server running?") from None
    if len(client.api_key) >= 8:  # a shorter one is a dummy such as "x", which stories may well contain
        text = text.replace(client.api_key, "[key]")
    try:
        return dict(from_json(text))
    except (TypeError, ValueError):
        return {}
