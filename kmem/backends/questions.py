"""What kmem asks of an endpoint, in OpenAI's chat and moderation formats, and which replies are good."""

import json
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from kmem.backends.calls import Call, gather, understand
from kmem.backends.endpoint import CUT_OFF, EMPTY, LIMIT, MALFORMED, REFUSED, BadReply, Endpoint
from kmem.support.errors import KmemError

MODERATION_BATCH = 32
LEAST_ROOM = 256  # tokens


@dataclass(frozen=True)
class Question:
    """A prompt. A good reply is whole, fits `schema` if there is one, and passes `accept`."""

    prompt: str
    schema: dict[str, Any] | None = None
    accept: Callable[[str], object] = bool
    reply_tokens: int = 100  # a guess, for the estimate and for the room that a reply is first given


def without_thinking(text: str) -> str:
    """A reply without its <think> block, which may be unfinished, or opened by the model's chat template."""
    if not text.lstrip().startswith("{"):  # within JSON, the tags are quoted text
        text = re.sub(r"<think>.*?(</think>|\Z)", "", text, flags=re.DOTALL)
        text = text.rpartition("</think>")[2]
    return text.strip()


def _tokens(sent: Any) -> int:
    return len(json.dumps(sent, ensure_ascii=False).encode()) // 4


def _chat(endpoint: Endpoint, question: Question) -> Call:
    def read(response: Any) -> str:
        choice = response["choices"][0]
        text = without_thinking(choice["message"].get("content") or "")
        finish = choice["finish_reason"]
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
    tokens = _tokens(body) + min(question.reply_tokens, body[LIMIT])
    return Call(endpoint.url, "/chat/completions", body, tokens, read, max(LEAST_ROOM, 4 * question.reply_tokens))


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
    replies = gather(endpoint, [_chat(endpoint, question) for question in questions], task, spare, unfinished)
    # Release 0.1.0 stored replies with their thinking.
    return [without_thinking(reply) if isinstance(reply, str) else reply for reply in replies]


def moderate(endpoint: Endpoint, texts: list[str]) -> np.ndarray:
    """Whether the moderation endpoint flags each text."""
    distinct = sorted(set(texts))
    batches = [distinct[i : i + MODERATION_BATCH] for i in range(0, len(distinct), MODERATION_BATCH)]
    replies = gather(endpoint, [_moderation(endpoint, batch) for batch in batches], "Moderating")
    flagged = dict(zip(distinct, (flag for flags in replies for flag in flags), strict=True))
    return np.array([flagged[text] for text in texts], dtype=bool)


def check(endpoint: Endpoint) -> None:
    """Make one tiny request, neither stored nor counted, to see that the key, address and settings work."""
    from kmem.backends.connection import Connection  # OpenAI's SDK is slow to import

    if endpoint.role == "moderation":
        call = _moderation(endpoint, ["Hello."])
    else:
        ok = fields(ok={"type": "boolean"}) if endpoint.role == "lm2" else None
        call = _chat(endpoint, Question('Reply with {"ok": true} and nothing else.', ok))
        call.body[LIMIT] = min(call.body[LIMIT], 32)
    print(f"Checking {endpoint}. A server that has to load its model may take minutes.", flush=True)
    try:
        with closing(Connection(endpoint, retries=1)) as connection:
            understand(call, connection.post(call.path, call.body))
    except BadReply as bad:
        if bad.reason == CUT_OFF:  # which shows that the model answers
            return
        message = f"{endpoint} answered a test request, but it was {bad.reason}."
        if endpoint.role == "lm2":
            message += " LM2's server must support `json_schema` replies."
        raise KmemError(message) from None


def fields(**properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with exactly these fields, as strict mode wants it."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
