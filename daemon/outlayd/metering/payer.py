"""One party that spends under a spender, such as a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from outlayd.budget.accounts import Cost
from outlayd.budget.members import RunBudget
from outlayd.budget.requests import Outcome, Request
from outlayd.metering import waits
from outlayd.metering.ledger import Ledger
from outlayd.metering.waits import NO_WAIT, Reason, Wait
from outlayd.providers.models import Model

_BY_PLACE = {"slot": waits.SLOT, "budget": waits.BUDGET, "pause": waits.PAUSE}


class Payer:
    """Its place among the accounts, what it has spent, and what it waits for."""

    __slots__ = ("_ledger", "_on_change", "_wait", "budget", "id", "models", "request", "spent")

    def __init__(
        self,
        id_: int,
        budget: RunBudget,
        spent: Cost,
        ledger: Ledger,
        on_change: Callable[[], None],
    ) -> None:
        self.id = id_
        self.budget = budget
        self.spent = spent  # by its own calls
        self.models: tuple[Model, ...] = ()  # that it has called since the daemon started
        self.request: Request | None = None  # what it is asking of the ledger
        self._ledger = ledger
        self._on_change = on_change
        self._wait = NO_WAIT

    @property
    def reason(self) -> Reason:
        """What it waits for."""
        if self.request and self.request.outcome is None:
            return _BY_PLACE[self._ledger.waiting_for(self.request)]
        return waits.NEXT_STEP if self._wait.is_over() else self._wait.reason

    @property
    def detail(self) -> str | None:
        return self._wait.detail

    @contextmanager
    def waiting(self, wait: Wait) -> Iterator[None]:
        """Say what it waits for. The innermost wait decides whether working time is counted."""
        outer = self._wait
        change = wait.reason.is_work - outer.reason.is_work
        self._switch_to(wait, change)
        try:
            yield
        finally:
            self._switch_to(outer, -change)

    def _switch_to(self, wait: Wait, change_in_work: int) -> None:
        self._wait = wait
        if change_in_work:
            self._ledger.count_work(self.budget.tree, change_in_work)
        self._on_change()

    async def ask(self, request: Request) -> Outcome:
        self.request = request
        self._on_change()
        try:
            return await self._ledger.ask(request)
        finally:
            self.request = None

    def will_call(self, model: Model) -> None:
        if model not in self.models:
            self.models += (model,)

    def add_spend(self, cost: Cost) -> None:
        self.spent = Cost(self.spent.tokens + cost.tokens, self.spent.nanos + cost.nanos)
