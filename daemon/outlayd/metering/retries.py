"""Whether and when a call that failed is made again."""

import random
from typing import NamedTuple

from outlay_protocol.amounts import show
from outlayd.providers.messages import Failure, Usage

ATTEMPTS_MAX = 8
ATTEMPTS_MAX_WHEN_TOLD = 20  # the server said when to come back
ATTEMPTS_MAX_UNTRIED = 3  # never reached: more likely a wrong address than an outage
CHARGED_ATTEMPTS_MAX = 3
BACKOFF_S = 0.5
BACKOFF_S_MAX = 30
PATIENCE = 16  # how many times longer the gaps are where nobody waits for the answer
RETRY_AFTER_S_MAX = 3600


class Retry(NamedTuple):
    delay_s: float
    failed: int  # tries so far
    most: int  # tries in all, if it goes on failing in this way


class Retries:
    """The failed attempts of one call."""

    def __init__(self) -> None:
        self.failed = 0
        self._charged = 0

    def after(self, failure: Failure, *, has_spent: bool, is_watched: bool) -> Retry | Failure:
        """`has_spent` is whether the same work has reached a provider before."""
        if failure.kind != "transient":
            return failure
        was_charged = failure.usage != Usage()
        self.failed += 1
        self._charged += was_charged
        most = _attempts_max(failure, has_spent)
        if was_charged:
            most = min(most, self.failed + CHARGED_ATTEMPTS_MAX - self._charged)
        delay_s = failure.retry_after_s
        if delay_s is None:
            delay_s = self._backoff_s(was_charged) * (1 if is_watched else PATIENCE)
        if self.failed >= most:
            why = f"gave up after {self.failed} tries"
        elif delay_s > RETRY_AFTER_S_MAX:
            why = f"gave up, as it asks for a wait of {show(int(delay_s * 1000), 'time')}"
        else:
            return Retry(delay_s, self.failed, most)
        return Failure("permanent", f"{failure.message} ({why})", failure.usage)

    def _backoff_s(self, was_charged: bool) -> float:
        """Tries that cost money are few, so they are further apart."""
        growth: int = 4**self._charged if was_charged else 2 ** (self.failed - 1)
        return min(BACKOFF_S * growth, BACKOFF_S_MAX) * random.uniform(0.75, 1)


def _attempts_max(failure: Failure, has_spent: bool) -> int:
    if failure.unreachable and not has_spent:
        return ATTEMPTS_MAX_UNTRIED
    return ATTEMPTS_MAX if failure.retry_after_s is None else ATTEMPTS_MAX_WHEN_TOLD
