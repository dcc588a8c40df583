"""One client for any OpenAI-compatible server: concurrent calls, capped, with every good reply stored."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import numpy as np
from pydantic_core import from_json

from kmem import progress, store
from kmem.errors import KmemError
from kmem.params import Params

if TYPE_CHECKING:
    from openai import OpenAI

TRIES = 3  # askings of a prompt whose replies are bad
RETRIES = 6  # the SDK's own, with backoff, after a rate limit, a server error or a lost connection
TIMEOUT = 300
MODERATION_BATCH = 32
NO_KEY = "no-key-was-set"

REFUSED, CUT_OFF, TOO_LONG = "refused", "cut off by the token limit", "too long for the model's context"
EMPTY, MALFORMED = "empty", "not in the form asked for"
_QUOTA = re.compile("insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|billing_not_active")
_ONE_PROMPT = {  # what a 400 says when the fault lies with one prompt, not with the settings
    REFUSED: "content_filter|content_policy|invalid_prompt",
    TOO_LONG: "context.(length|size)",
    CUT_OFF: "output limit was reached",
}

served: set[str] = set()  # the models that servers named in the replies that this process has used
spent: Counter[str] = Counter()  # this process's "calls" and "tokens"
_spending = threading.Lock()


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

    @classmethod
    def from_params(cls, p: Params, role: Literal["lm2", "judge", "moderation"]) -> "Endpoint":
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
        return cls(role, getattr(p, role), url.rstrip("/"), given, p.concurrency, p.max_calls, p.max_tokens)

    def __str__(self) -> str:
        return f"{self.role} ({self.model} at {self.url})"


@dataclass(frozen=True)
class Question:
    """A prompt. A good reply is whole, fits `schema` if there is one, and passes `accept`."""

    prompt: str
    schema: dict[str, Any] | None = None
    accept: Callable[[str], object] = bool
    reply_tokens: int = 100  # a guess, for the estimate


class BadReply(Exception):
    """Why a prompt has no good reply. `text` is as much as came of one that was cut off."""

    def __init__(self, reason: str, text: str = "") -> None:
        super().__init__(reason)
        self.reason, self.text = reason, text


@dataclass(frozen=True)
class _Call:
    url: str
    path: str
    body: dict[str, Any]
    tokens: int = field(compare=False)
    read: Callable[[Any], Any] = field(compare=False)  # the useful part of a response, or raises BadReply
    send: Callable[["_Call"], dict[str, Any]] | None = field(default=None, compare=False)


@store.stage(1)
def reply(call: _Call) -> dict[str, Any]:
    """One good reply: its `content`, and the `model` that the server named."""
    assert call.send, "A stored reply was removed while it was in use"
    return call.send(call)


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


def _client(endpoint: Endpoint, stopped: threading.Event) -> "OpenAI":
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


def _post(endpoint: Endpoint, client: "OpenAI", call: _Call) -> dict[str, Any]:
    """The server's JSON object, or an empty one. The key is taken out of whatever comes back."""
    import openai

    try:
        text = client.post(call.path, body=call.body, cast_to=str)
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


def _read(call: _Call, response: dict[str, Any]) -> Any:
    try:
        return call.read(response)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadReply(MALFORMED) from None


def _afford(endpoint: Endpoint, **more: int) -> None:
    for unit, cap in (("calls", endpoint.max_calls), ("tokens", endpoint.max_tokens)):
        if (total := spent[unit] + more[unit]) > cap:
            raise KmemError(
                f"{endpoint} would bring this run to about {total:,} {unit}, and max_{unit} is {cap:,}. "
                "Raise it to go on. Finished replies are kept."
            )


def _send(endpoint: Endpoint, client: "OpenAI", stopped: threading.Event, call: _Call) -> dict[str, Any]:
    """Ask until a reply is good. Every asking counts towards the caps, at the server's count of tokens."""
    bad = BadReply("cancelled")
    for _ in range(TRIES):
        if stopped.is_set():
            break
        with _spending:
            _afford(endpoint, calls=1, tokens=call.tokens)
            spent.update(calls=1, tokens=call.tokens)
        response = _post(endpoint, client, call)
        if isinstance(usage := response.get("usage"), dict) and isinstance(usage.get("total_tokens"), int):
            with _spending:
                spent["tokens"] += usage["total_tokens"] - call.tokens
        try:
            return {"content": _read(call, response), "model": str(response.get("model") or endpoint.model)}
        except BadReply as error:
            bad = error
    raise bad


def _tally(bad: list[BadReply]) -> str:
    return ", ".join(f"{n:,} {reason}" for reason, n in Counter(b.reason for b in bad).most_common())


def _fetch(
    endpoint: Endpoint, calls: dict[str, _Call], task: str, spare: int, unfinished: bool
) -> dict[str, BadReply]:
    """Store a reply to each call, and return those that got none."""
    tokens = sum(call.tokens for call in calls.values())
    print(f"{task}: {len(calls):,} call{'s' * (len(calls) > 1)} to {endpoint}, about {tokens:,} tokens.")
    _afford(endpoint, calls=len(calls), tokens=tokens)
    stopped = threading.Event()
    bad: dict[str, BadReply] = {}
    client = _client(endpoint, stopped)

    def work(name: str) -> None:
        if stopped.is_set():
            return
        try:
            try:
                reply.file(replace(calls[name], send=partial(_send, endpoint, client, stopped)))
            except BadReply as error:
                bad[name] = error
                lost = [b for b in list(bad.values()) if not (unfinished and b.text)]
                if len(lost) > spare and not stopped.is_set():
                    limit = "judge_tokens" if endpoint.role == "judge" else "reply_tokens"
                    advice = f"Raise `{limit}`" if error.reason == CUT_OFF else "Try again, or another model"
                    raise KmemError(
                        f"{task}: too many bad replies from {endpoint}: {_tally(lost)}. "
                        f"{advice}. Finished replies are kept."
                    ) from None
        except Exception:
            stopped.set()
            raise

    # Unlike an executor's, these threads do not keep the process alive after Ctrl-C.
    pool = ThreadPool(min(endpoint.concurrency, len(calls)))
    try:
        with progress.bar(task, len(calls), "calls") as bar:
            for _ in pool.imap_unordered(work, calls):
                bar.update()
    except Exception:
        pool.close()
        pool.join()  # calls in flight are paid for, so let them be stored
        client.close()
        raise
    finally:
        stopped.set()
        pool.terminate()
    client.close()
    return bad


def _gather(
    endpoint: Endpoint, calls: list[_Call], task: str, spare: int = 0, unfinished: bool = False
) -> list[Any]:
    names = [store.digest(call) for call in calls]
    distinct = dict(zip(names, calls))
    missing = {name: call for name, call in distinct.items() if not reply.done(call)}
    bad = _fetch(endpoint, missing, task, spare, unfinished) if missing else {}
    good: dict[str, Any] = {name: reply(call) for name, call in distinct.items() if name not in bad}
    served.update(found["model"] for found in good.values())
    if bad:
        failed = [bad[name] for name in names if name in bad]
        print(f"{task}: {len(failed):,} of {len(names):,} prompts got no good reply ({_tally(failed)}).")
    return [bad[name] if name in bad else good[name]["content"] for name in names]


def _tokens(sent: Any) -> int:
    return len(json.dumps(sent, ensure_ascii=False).encode()) // 4


def _chat(endpoint: Endpoint, question: Question) -> _Call:
    def read(response: Any) -> str:
        choice = response["choices"][0]
        text, finish = (choice["message"].get("content") or "").strip(), choice["finish_reason"]
        if choice["message"].get("refusal") or finish == "content_filter":
            raise BadReply(REFUSED)
        if finish == "length":
            raise BadReply(CUT_OFF, text)
        if not text:
            raise BadReply(EMPTY)
        if finish != "stop" or not _fits(text, question.schema) or not question.accept(text):
            raise BadReply(MALFORMED)
        return text

    messages = [{"role": "user", "content": question.prompt}]
    body = {"model": endpoint.model, "messages": messages, **endpoint.settings}
    if question.schema:
        shape = {"name": "reply", "strict": True, "schema": question.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    tokens = _tokens(body) + min(question.reply_tokens, endpoint.settings["max_completion_tokens"])
    return _Call(endpoint.url, "/chat/completions", body, tokens, read)


def _fits(text: str, schema: dict[str, Any] | None) -> bool:
    from jsonschema import Draft202012Validator

    return not schema or Draft202012Validator(schema).is_valid(from_json(text))


def _moderation(endpoint: Endpoint, texts: list[str]) -> _Call:
    def read(response: Any) -> list[bool]:
        flags = [result["flagged"] for result in response["results"]]
        if len(flags) != len(texts) or not all(isinstance(flag, bool) for flag in flags):
            raise BadReply(MALFORMED)
        return flags

    return _Call(
        endpoint.url, "/moderations", {"model": endpoint.model, "input": texts}, _tokens(texts), read
    )


def ask(
    endpoint: Endpoint, questions: list[Question], task: str, spare: int = 0, unfinished: bool = False
) -> list[str | BadReply]:
    """Each question's reply, or why it has none. Stops once more than `spare` have none.

    With `unfinished`, a reply that was cut off after some text does not count against `spare`.
    """
    return _gather(endpoint, [_chat(endpoint, question) for question in questions], task, spare, unfinished)


def moderate(p: Params, texts: list[str]) -> np.ndarray:
    """Whether the moderation endpoint flags each text."""
    endpoint, distinct = Endpoint.from_params(p, "moderation"), sorted(set(texts))
    batches = [distinct[i : i + MODERATION_BATCH] for i in range(0, len(distinct), MODERATION_BATCH)]
    replies = _gather(endpoint, [_moderation(endpoint, batch) for batch in batches], "Moderating")
    flagged = dict(zip(distinct, (flag for flags in replies for flag in flags), strict=True))
    return np.array([flagged[text] for text in texts], dtype=bool)


def check(endpoint: Endpoint) -> None:
    """Make one tiny request, neither stored nor counted, to see that the key, address and settings work."""
    if endpoint.role == "moderation":
        call = _moderation(endpoint, ["Hello."])
    else:
        ok = fields(ok={"type": "boolean"}) if endpoint.role == "lm2" else None
        call = _chat(endpoint, Question('Reply with {"ok": true} and nothing else.', ok))
        call.body["max_completion_tokens"] = min(call.body["max_completion_tokens"], 32)
    try:
        with _client(endpoint, threading.Event()) as client:
            _read(call, _post(endpoint, client.with_options(max_retries=1, timeout=25), call))
    except BadReply as bad:
        if bad.reason != CUT_OFF:  # which shows that the model answers
            need = " LM2's server must support `json_schema` replies." * (endpoint.role == "lm2")
            raise KmemError(f"{endpoint} answered a test request, but it was {bad.reason}.{need}") from None


def fields(**properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with exactly these fields, as strict mode wants it."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
