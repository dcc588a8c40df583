"""Many calls to an endpoint: concurrent, capped, and with every good reply stored."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmem.backends.endpoint import CUT_OFF, MALFORMED, BadReply, Endpoint, connect, post
from kmem.support import progress, store
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from openai import OpenAI

TRIES = 3  # askings of a prompt whose replies are bad

_spending = threading.Lock()


@dataclass(frozen=True)
class Call:
    """A request. Its reply is stored under the first three fields."""

    url: str
    path: str
    body: dict[str, Any]
    tokens: int = field(compare=False)
    read: Callable[[Any], Any] = field(compare=False)  # the useful part of a response, or raises BadReply


def _index(endpoint: Endpoint, call: Call) -> Path:
    """Where a good reply is stored. It was paid for, so its key depends on the request alone and on no code."""
    return endpoint.machine.store.root / store.REPLIES / f"{store.digest(1, {'call': call})}.json"


def understand(call: Call, response: dict[str, Any]) -> Any:
    try:
        return call.read(response)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadReply(MALFORMED) from None


def _afford(endpoint: Endpoint, **more: int) -> None:
    for unit, cap in (("calls", endpoint.max_calls), ("tokens", endpoint.max_tokens)):
        if (total := endpoint.machine.spent[unit] + more[unit]) > cap:
            raise KmemError(
                f"{endpoint} would bring this run to about {total:,} {unit}, and max_{unit} is {cap:,}. "
                "Raise it to go on. Finished replies are kept."
            )


def _send(endpoint: Endpoint, client: "OpenAI", stopped: threading.Event, call: Call) -> dict[str, Any]:
    """Ask until a reply is good. Every asking counts towards the caps, at the server's count of tokens."""
    bad = BadReply("cancelled")
    for _ in range(TRIES):
        if stopped.is_set():
            break
        with _spending:
            _afford(endpoint, calls=1, tokens=call.tokens)
            endpoint.machine.spent.update(calls=1, tokens=call.tokens)
        response = post(endpoint, client, call.path, call.body)
        if isinstance(usage := response.get("usage"), dict) and isinstance(usage.get("total_tokens"), int):
            with _spending:
                endpoint.machine.spent["tokens"] += usage["total_tokens"] - call.tokens
        try:
            return {"content": understand(call, response), "model": str(response.get("model") or endpoint.model)}
        except BadReply as error:
            bad = error
    raise bad


def _tally(bad: list[BadReply]) -> str:
    return ", ".join(f"{n:,} {reason}" for reason, n in Counter(b.reason for b in bad).most_common())


def _fetch(endpoint: Endpoint, calls: dict[str, Call], task: str, spare: int, unfinished: bool) -> dict[str, BadReply]:
    """Store a reply to each call, and return those that got none."""
    tokens = sum(call.tokens for call in calls.values())
    print(f"{task}: {len(calls):,} call{'s' * (len(calls) > 1)} to {endpoint}, about {tokens:,} tokens.")
    _afford(endpoint, calls=len(calls), tokens=tokens)
    stopped = threading.Event()
    bad: dict[str, BadReply] = {}
    client = connect(endpoint, stopped)

    def work(name: str) -> None:
        if stopped.is_set():
            return
        try:
            try:
                send = partial(_send, endpoint, client, stopped, calls[name])
                endpoint.machine.store.fill(_index(endpoint, calls[name]), send)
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
