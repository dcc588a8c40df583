"""How fast to call a server. The pace is learnt from refusals: OpenAI's moderation sends no rate-limit headers."""

import threading
import time

MINUTE = 60.0  # the window of a rate limit
PATIENCE = 10  # minutes of nothing but refusals, after which the limit is not one to wait for


class Pace:
    """The gap that all threads leave between requests. A run of refusals doubles it; an answer takes a tenth off."""

    def __init__(self, stopped: threading.Event) -> None:
        self.stopped = stopped
        self.gap = 0.0
        self._turn = threading.Lock()
        self._last_request = 0.0
        self._not_before = 0.0
        self._refused_since: float | None = None

    def wait(self) -> None:
        """Wait for this thread's turn, or for a stop."""
        with self._turn:
            while not self.stopped.is_set():
                left = max(self._last_request + self.gap, self._not_before) - time.monotonic()
                if left <= 0:
                    break
                self.stopped.wait(left)
            self._last_request = time.monotonic()

    def answered(self) -> None:
        self.gap *= 0.9
        self._refused_since = None

    def refused(self, retry_after: float) -> bool:
        """Slow down, and pause for longer the longer the refusals have lasted. False if waiting is no use."""
        now = time.monotonic()
        since = self._refused_since
        if since is None:
            since = self._refused_since = now
            self.gap = min(max(2 * self.gap, MINUTE / 600), MINUTE)
        pause = max(retry_after, min((now - since) / 2, MINUTE))
        self._not_before = max(self._not_before, now + pause)
        return now + pause - since < PATIENCE * MINUTE
