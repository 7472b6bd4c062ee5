"""A circuit breaker, so that a provider in trouble gets one probe at a time and not every run's retries."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

THRESHOLD = 5
COOL_DOWN = 2.0
_LONGEST_COOL_DOWN = 60.0
_LONG_PAUSE = 10.0
"""A `Retry-After` of this many seconds opens the breaker at the first failure."""
_LONGEST_PROBE = 30.0
"""After this many seconds another probe may start, since the first may hang until its timeout."""


class Breaker:
    """Opens after several transient failures in a row, and then lets one probe call through at a time."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.reason = ""
        self._clock = clock
        self._failures = 0
        self._next_probe = 0.0
        self._probe_ends = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= THRESHOLD

    def blocked_for(self) -> float | None:
        """Return the seconds until a probe is due, or None if a call may go out now."""
        now = self._clock()
        if not self.is_open or now >= max(self._next_probe, self._probe_ends):
            return None
        return max(0.0, self._next_probe - now)

    @contextmanager
    def call(self) -> Iterator[None]:
        """Wrap a call to the provider. A call that starts while the breaker is open counts as the probe."""
        probe = self.is_open
        if probe:
            self._probe_ends = self._clock() + _LONGEST_PROBE
        try:
            yield
        finally:
            if probe:
                self._probe_ends = 0.0

    def answered(self) -> None:
        """Close the breaker, because the provider gave a reply or a permanent error."""
        self._failures = 0

    def failed(self, reason: str, retry_after: float | None) -> None:
        """Count a transient failure, and set the time of the next probe."""
        pause = min(max(COOL_DOWN, retry_after or 0), _LONGEST_COOL_DOWN)
        self._failures += THRESHOLD if pause >= _LONG_PAUSE else 1
        self._next_probe = self._clock() + pause
        self.reason = reason
