"""One request to an endpoint, at a pace that it accepts, and what its errors mean."""

import re
import threading
from typing import Any

import openai
from pydantic_core import from_json

from kmem.backends import ollama
from kmem.backends.endpoint import CUT_OFF, LIMIT, REFUSED, TOO_LONG, BadReply, Endpoint, is_openai, key
from kmem.backends.pace import Pace
from kmem.support.errors import KmemError

RETRIES = 6  # the SDK's own, with backoff, after a server error or a lost connection
TIMEOUT = 600  # a local server may first have to load its model, or work through a queue

_QUOTA = "insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|billing_not_active"
_OVER_THE_RATE = "Request too large"  # more tokens than a whole minute allows
_NO_ROOM = r"tokens\W* is too large|output tokens and your prompt|in the completion\)|greater than max_model_len"
_ONE_PROMPT = {  # what a 400 says when the fault lies with one prompt, not with the settings
    REFUSED: "content_filter|content_policy|invalid_prompt",
    TOO_LONG: "context.(length|size)",
    CUT_OFF: "output limit was reached",
}


def _object(text: str | bytes) -> dict[str, Any]:
    try:
        return dict(from_json(text))
    except (TypeError, ValueError):
        return {}


def _status_of(error: Any) -> int:
    """The status that an error should have come with. Gateways send some under a 200."""
    if isinstance(error, dict) and error.get("code") in range(400, 600):
        return error["code"]
    if re.search("|".join([_QUOTA, _NO_ROOM, *_ONE_PROMPT.values()]), str(error)):
        return 400
    return 500


def _fault(endpoint: Endpoint, status: int, said: str) -> Exception:
    """What an HTTP error means to the user."""
    role = endpoint.role
    if status == 400:
        for reason, pattern in _ONE_PROMPT.items():
            if re.search(pattern, said):
                return BadReply(reason, final=reason != CUT_OFF)
    if status == 401:  # its body often quotes part of the key
        return KmemError(f"{endpoint} wants a valid key (401). Set KMEM_{role.upper()}_KEY.")
    if re.search(_QUOTA, said):
        cause = "has no quota left. Add credit or raise the spending limit"
    elif status == 429:
        cause = "has a rate limit that slowing down does not meet. Have it raised, or run again later"
    elif status == 404:
        cause = f"has no such model or path. Check `{role}`, and that `{role}_url` ends in /v1"
    else:
        cause = "failed" if status >= 500 else "rejected the request"
    return KmemError(f"{endpoint} {cause}. It said ({status}): {' '.join(said.split())[:300]}")


class Connection:
    """What the threads that call one endpoint share. Once `stopped` is set, nothing more is sent."""

    def __init__(self, endpoint: Endpoint, retries: int | None = None) -> None:
        self.endpoint = endpoint
        self.stopped = threading.Event()
        self.pace = Pace(self.stopped)
        self.client = openai.OpenAI(
            api_key=key(endpoint),
            base_url=endpoint.url,
            max_retries=RETRIES if retries is None else retries,
            timeout=openai.Timeout(TIMEOUT, connect=10),
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [self._before_retrying]}),
        )
        self.root = endpoint.url.removesuffix("/v1")
        self.is_ollama = not is_openai(endpoint.url) and self._front_page() == ollama.GREETING

    def close(self) -> None:
        self.client.close()

    def _front_page(self) -> str:
        try:
            return self.client.with_options(max_retries=0, timeout=10).get(f"{self.root}/", cast_to=str)
        except openai.APIError:
            return ""

    def _before_retrying(self, response: Any) -> None:
        """Tell the SDK what is an error, and which errors are not for it to retry."""
        if response.status_code == 200:
            error = _object(response.read()).get("error")
            if error:
                response.status_code = _status_of(error)
        if self.stopped.is_set() or response.status_code == 429:
            response.headers["x-should-retry"] = "false"

    def _slow_down(self, error: openai.RateLimitError) -> bool:
        """False if no wait would help."""
        if re.search(f"{_QUOTA}|{_OVER_THE_RATE}", str(error.body)):
            return False
        if not self.pace.gap:
            print(f"{self.endpoint} limits the rate of calls, so kmem is slowing down.", flush=True)
        seconds = re.fullmatch(r"\d+(\.\d+)?", error.response.headers.get("retry-after", ""))
        return self.pace.refused(float(seconds[0]) if seconds else 0)

    def _paced(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        while True:
            self.pace.wait()
            if self.stopped.is_set():
                raise BadReply("cancelled")
            try:
                text = self.client.post(path, body=body, cast_to=str)
                break
            except openai.RateLimitError as error:
                if not self._slow_down(error):
                    raise
        self.pace.answered()
        if len(self.client.api_key) >= 8:  # a shorter one is a dummy such as "x", which stories may well contain
            text = text.replace(self.client.api_key, "[key]")
        return _object(text)

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """The server's JSON object, or an empty one. The key is taken out of whatever comes back."""
        try:
            if self.is_ollama and "messages" in body:
                return ollama.response(self._paced(f"{self.root}/api/chat", ollama.request(body)))
            return self._paced(path, body)
        except openai.APIConnectionError as error:
            raise KmemError(f"{self.endpoint} does not answer. {error.message} Is the server running?") from None
        except openai.APIStatusError as error:
            status = error.status_code
            said = str(error.body or "nothing").replace(self.client.api_key, "[key]")
        if status == 400 and LIMIT in body and re.search(_NO_ROOM, said):
            # With no limit a reply gets what room the context has left, which is less than was asked for.
            return self.post(path, {name: value for name, value in body.items() if name != LIMIT})
        raise _fault(self.endpoint, status, said)
