"""What kmem asks of an endpoint, in OpenAI's chat and moderation formats, and which replies are good."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from kmem.backends.calls import Call, gather, understand
from kmem.backends.endpoint import CUT_OFF, EMPTY, MALFORMED, REFUSED, BadReply, Endpoint, connect, post
from kmem.support.errors import KmemError

MODERATION_BATCH = 32


@dataclass(frozen=True)
class Question:
    """A prompt. A good reply is whole, fits `schema` if there is one, and passes `accept`."""

    prompt: str
    schema: dict[str, Any] | None = None
    accept: Callable[[str], object] = bool
    reply_tokens: int = 100  # a guess, for the estimate


def _tokens(sent: Any) -> int:
    return len(json.dumps(sent, ensure_ascii=False).encode()) // 4


def _chat(endpoint: Endpoint, question: Question) -> Call:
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
    return Call(endpoint.url, "/chat/completions", body, tokens, read)


def _fits(text: str, schema: dict[str, Any] | None) -> bool:
    from jsonschema import Draft202012Validator

    return not schema or Draft202012Validator(schema).is_valid(from_json(text))


def _moderation(endpoint: Endpoint, texts: list[str]) -> Call:
    def read(response: Any) -> list[bool]:
        flags = [result["flagged"] for result in response["results"]]
        if len(flags) != len(texts) or not all(isinstance(flag, bool) for flag in flags):
            raise BadReply(MALFORMED)
        return flags

    return Call(endpoint.url, "/moderations", {"model": endpoint.model, "input": texts}, _tokens(texts), read)


def ask(
    endpoint: Endpoint, questions: list[Question], task: str, spare: int = 0, unfinished: bool = False
) -> list[str | BadReply]:
    """Each question's reply, or why it has none. Stops once more than `spare` have none.

    With `unfinished`, a reply that was cut off after some text does not count against `spare`.
    """
    return gather(endpoint, [_chat(endpoint, question) for question in questions], task, spare, unfinished)


def moderate(endpoint: Endpoint, texts: list[str]) -> np.ndarray:
    """Whether the moderation endpoint flags each text."""
    distinct = sorted(set(texts))
    batches = [distinct[i : i + MODERATION_BATCH] for i in range(0, len(distinct), MODERATION_BATCH)]
    replies = gather(endpoint, [_moderation(endpoint, batch) for batch in batches], "Moderating")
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
        with connect(endpoint, threading.Event()) as client:
            impatient = client.with_options(max_retries=1, timeout=25)
            understand(call, post(endpoint, impatient, call.path, call.body))
    except BadReply as bad:
        if bad.reason != CUT_OFF:  # which shows that the model answers
            need = " LM2's server must support `json_schema` replies." * (endpoint.role == "lm2")
            raise KmemError(f"{endpoint} answered a test request, but it was {bad.reason}.{need}") from None


def fields(**properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with exactly these fields, as strict mode wants it."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
