"""Many calls to an endpoint: concurrent, capped, and with every good reply stored."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmem.backends.endpoint import CUT_OFF, LIMIT, MALFORMED, TOO_LONG, BadReply, Endpoint
from kmem.support import progress, store
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from kmem.backends.connection import Connection

TRIES = 3  # askings of a prompt whose replies are bad
_LIMIT_IN_KEYS = {"lm2": 4096, "judge": 1024}  # part of the store's format: changing these loses paid replies

_spending = threading.Lock()


@dataclass(frozen=True)
class Call:
    """A request. Its reply is stored under the first three fields."""

    url: str
    path: str
    body: dict[str, Any]
    tokens: int = field(compare=False)
    read: Callable[[Any], Any] = field(compare=False)  # the useful part of a response, or raises BadReply
    room: int = field(default=0, compare=False)  # the tokens that a chat reply is given at first


def _index(endpoint: Endpoint, call: Call) -> Path:
    """Where a good reply is stored. It was paid for, so its key depends on the request alone and on no code.

    A good reply is whole, whatever its limit was, so all limits share one key. Release 0.1.0 had a key for each.
    """

    def under(keyed: Call) -> Path:
        return endpoint.machine.store.root / store.REPLIES / f"{store.digest(1, {'call': keyed})}.json"

    if LIMIT not in call.body or under(call).exists():
        return under(call)
    return under(replace(call, body=call.body | {LIMIT: _LIMIT_IN_KEYS[endpoint.role]}))


def understand(call: Call, response: dict[str, Any]) -> Any:
    try:
        return call.read(response)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadReply(MALFORMED) from None


def _afford(endpoint: Endpoint, **more: int) -> None:
    for unit, cap in (("calls", endpoint.max_calls), ("tokens", endpoint.max_tokens)):
        total = endpoint.machine.spent[unit] + more[unit]
        if total > cap:
            raise KmemError(
                f"{endpoint} would bring this run to about {total:,} {unit}, and max_{unit} is {cap:,}. "
                "Raise it to go on. Finished replies are kept."
            )


def _used(response: dict[str, Any], kind: str, otherwise: int) -> int:
    usage = response.get("usage")
    if isinstance(usage, dict) and isinstance(usage.get(kind), int):
        return usage[kind]
    return otherwise


@dataclass
class _Sender:
    """Sends a batch's calls. A rate limit counts all the room that a request asks for, so each asks for little."""

    connection: "Connection"
    longest: int = 0  # the tokens of the longest good reply so far, hidden reasoning included

    def _once(self, call: Call, body: dict[str, Any]) -> dict[str, Any]:
        """Every asking counts towards the caps, at the server's count of tokens."""
        endpoint = self.connection.endpoint
        with _spending:
            _afford(endpoint, calls=1, tokens=call.tokens)
            endpoint.machine.spent.update(calls=1, tokens=call.tokens)
        response = self.connection.post(call.path, body)
        with _spending:
            endpoint.machine.spent["tokens"] += _used(response, "total_tokens", call.tokens) - call.tokens
        content = understand(call, response)
        self.longest = max(self.longest, _used(response, "completion_tokens", 0))
        return {"content": content, "model": str(response.get("model") or endpoint.model)}

    def send(self, call: Call) -> dict[str, Any]:
        """Ask until a reply is good. One that outgrows its room gets the whole limit, and loses no try."""
        body = call.body
        if LIMIT in body:
            body = body | {LIMIT: min(max(call.room, 2 * self.longest), body[LIMIT])}
        tries = 0
        while True:
            try:
                return self._once(call, body)
            except BadReply as bad:
                if bad.reason == CUT_OFF and body != call.body:
                    body = call.body
                else:
                    tries += 1
                if tries == TRIES or bad.final or self.connection.stopped.is_set():
                    raise


def advice(endpoint: Endpoint, reason: str) -> str:
    if reason == CUT_OFF:
        limit = "judge_tokens" if endpoint.role == "judge" else "reply_tokens"
        return f"Raise `{limit}`, or the server's context length"
    if reason == TOO_LONG:
        return "Raise the server's context length (Ollama's is OLLAMA_CONTEXT_LENGTH)"
    return "Try again, or another model"


def _tally(bad: list[BadReply]) -> str:
    return ", ".join(f"{n:,} {reason}" for reason, n in Counter(b.reason for b in bad).most_common())


def _fetch(endpoint: Endpoint, calls: dict[str, Call], task: str, spare: int, unfinished: bool) -> dict[str, BadReply]:
    """Store a reply to each call, and return those that got none."""
    from kmem.backends.connection import Connection  # OpenAI's SDK is slow to import

    tokens = sum(call.tokens for call in calls.values())
    noun = "call" if len(calls) == 1 else "calls"
    print(f"{task}: {len(calls):,} {noun} to {endpoint}, about {tokens:,} tokens.")
    _afford(endpoint, calls=len(calls), tokens=tokens)
    bad: dict[str, BadReply] = {}
    connection = Connection(endpoint)
    sender = _Sender(connection)
    stopped = connection.stopped

    def work(name: str) -> None:
        if stopped.is_set():
            return
        try:
            try:
                endpoint.machine.store.fill(_index(endpoint, calls[name]), partial(sender.send, calls[name]))
            except BadReply as error:
                bad[name] = error
                lost = [b for b in list(bad.values()) if not (unfinished and b.text)]
                if len(lost) > spare and not stopped.is_set():
                    raise KmemError(
                        f"{task}: too many bad replies from {endpoint}: {_tally(lost)}. "
                        f"{advice(endpoint, error.reason)}. Finished replies are kept."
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
        connection.close()
        raise
    finally:
        stopped.set()
        pool.terminate()
    connection.close()
    return bad


def _stored(endpoint: Endpoint, call: Call) -> Path:
    def gone() -> None:
        raise KmemError("A stored reply was removed while it was in use. Run again.")

    return endpoint.machine.store.fill(_index(endpoint, call), gone)


def gather(endpoint: Endpoint, calls: list[Call], task: str, spare: int = 0, unfinished: bool = False) -> list[Any]:
    """Each call's reply, from the store or else the server, or its BadReply."""
    names = [store.digest(call) for call in calls]
    distinct = dict(zip(names, calls))
    missing = {name: call for name, call in distinct.items() if not store.intact(_index(endpoint, call))}
    bad = _fetch(endpoint, missing, task, spare, unfinished) if missing else {}
    good: dict[str, Any] = {
        name: store.read(_stored(endpoint, call)) for name, call in distinct.items() if name not in bad
    }
    endpoint.machine.served.update(found["model"] for found in good.values())
    if bad:
        failed = [bad[name] for name in names if name in bad]
        print(f"{task}: {len(failed):,} of {len(names):,} prompts got no good reply ({_tally(failed)}).")
    return [bad[name] if name in bad else good[name]["content"] for name in names]
