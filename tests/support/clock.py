"""A time of day that moves only when a test sets it."""

import time
from datetime import datetime

import trio.testing

from outlayd import clock


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


class WallClock(trio.abc.Clock):
    """It is also the loop's clock, which runs as usual and skips ahead at each setting."""

    def __init__(self):
        self._skipped_s, self._now = 0, at("2027-03-01T00:00Z")

    def now(self):
        return self._now

    async def set(self, when):
        """Returns once every task that sleeps has looked at the clock again."""
        await trio.testing.wait_all_tasks_blocked()
        self._now = at(when) if isinstance(when, str) else when
        self._skipped_s += clock.CHECK_S
        await trio.testing.wait_all_tasks_blocked()

    def start_clock(self):
        pass

    def current_time(self):
        return time.monotonic() + self._skipped_s

    def deadline_to_sleep_time(self, deadline):
        return deadline - self.current_time()
