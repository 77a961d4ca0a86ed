"""Wait for as long as a busy server asks with `Retry-After`, within a bound."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

MAX_WAIT_SECONDS = 120  # for one server, since its last good answer


def seconds_asked(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for, or None if it names none that can be read."""
    value = headers.get("Retry-After", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    if (until := _timestamp(value)) is None:
        return None
    # The server's own clock counts, since ours may differ from it.
    now = _timestamp(headers.get("Date", "")) or time.time()
    return max(until - now, 0)


def _timestamp(http_date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(http_date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


class Throttle:
    """The time before which one server wants no request. All threads that ask it share this."""

    def __init__(self, host: str, note: Callable[[str], None]) -> None:
        self._host = host
        self._note = note
        self._changing = threading.Lock()
        self._not_before = -math.inf
        self._deadline = math.inf

    def hold(self, seconds: float) -> None:
        """Record that the server has asked for a wait."""
        with self._changing:
            now = time.monotonic()
            is_first = self._deadline == math.inf
            if is_first:
                self._deadline = now + MAX_WAIT_SECONDS
            self._not_before = max(self._not_before, now + seconds)
        if is_first and 1 < seconds <= MAX_WAIT_SECONDS:
            self._note(f"{self._host} is busy, and asks for a wait of {seconds:.0f} s.")

    def answered(self) -> None:
        """Record a good answer, unless it is to a request that was sent before the wait began."""
        with self._changing:
            if time.monotonic() >= self._not_before:
                self._deadline = math.inf

    def wait(self) -> str | None:
        """Sleep until the server may be asked. If that is past the bound, say so at once."""
        while (left := self._not_before - time.monotonic()) > 0:
            if self._not_before > self._deadline:
                return (
                    f"the server is busy, and asks for another wait of {left:.0f} s. "
                    f"samerun waits for at most {MAX_WAIT_SECONDS} s in all, so try again later"
                )
            time.sleep(left)
        return None
