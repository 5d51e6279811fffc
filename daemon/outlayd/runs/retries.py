"""Whether and when a call that failed is made again."""

import random
from typing import TYPE_CHECKING, NamedTuple

from outlay_protocol.amounts import show
from outlayd.providers.messages import Failure, Usage

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree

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
    most: int  # tries in all, if it goes on failing in this way


class Retries:
    def __init__(self, tree: "Tree") -> None:
        self._tree = tree
        self.failed = self._charged = 0

    def after(self, failure: Failure) -> Retry | Failure:
        charged = failure.usage != Usage()
        self.failed += 1
        self._charged += charged
        most = self._attempts_max(failure)
        if charged:
            most = min(most, self.failed + CHARGED_ATTEMPTS_MAX - self._charged)
        delay_s = failure.retry_after_s
        if delay_s is None:
            delay_s = self._backoff_s(charged)
        if self.failed >= most:
            why = f"gave up after {self.failed} tries"
        elif delay_s > RETRY_AFTER_S_MAX:
            why = f"gave up, as it asks for a wait of {show(int(delay_s * 1000), 'time')}"
        else:
            return Retry(delay_s, most)
        return Failure("permanent", f"{failure.message} ({why})", failure.usage)

    def _attempts_max(self, failure: Failure) -> int:
        if failure.unreachable and not self._tree.budget.account.tokens.spent:
            return ATTEMPTS_MAX_UNTRIED
        return ATTEMPTS_MAX if failure.retry_after_s is None else ATTEMPTS_MAX_WHEN_TOLD

    def _backoff_s(self, charged: bool) -> float:
        """Tries that cost money are few, so they are further apart."""
        growth: int = 4**self._charged if charged else 2 ** (self.failed - 1)
        watched = self._tree.record.attended or self._tree.record.tied
        gap_s = min(BACKOFF_S * growth, BACKOFF_S_MAX) * (1 if watched else PATIENCE)
        return gap_s * random.uniform(0.75, 1)
