"""Accounts on disk, and tasks that wait for the budget rules' decisions.

A hold is on disk before its request leaves, and its charge is stored in the same commit as the
accounts that it changes.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import trio

from outlayd.budget.accounts import NOTHING, Account, Cost, Limit
from outlayd.budget.members import Quote, RunBudget, TreeBudget
from outlayd.budget.requests import Hold, Outcome, Request
from outlayd.budget.rules import Decided, RanOut, Rules, Unparked
from outlayd.ledger.quotes import Experience, Quoter
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model
from outlayd.store.store import CallRow, Store

A = TypeVar("A", bound=Account)


class Watcher(Protocol):
    def ran_out(self, effect: RanOut) -> None: ...
    def unparked(self) -> None: ...


class Booking:
    """A booked hold. It settles to `usage`: nothing at first, and None for an unknown outcome."""

    __slots__ = ("charged", "sent_at_s", "usage")

    def __init__(self) -> None:
        self.usage: Usage | None = Usage()
        self.sent_at_s = 0.0
        self.charged = NOTHING

    def sending(self) -> None:
        self.usage, self.sent_at_s = None, time.time()


class Ledger:
    def __init__(self, store: Store, slots: int) -> None:
        self.rules = Rules(slots, lambda: int(trio.current_time() * 1000))
        self._store = store
        self._accounts: WeakValueDictionary[int, Account] = WeakValueDictionary()
        self._experience: dict[str, Experience] = {}
        self._watchers: dict[TreeBudget, Watcher] = {}
        self._waiting: dict[Request, trio.Event] = {}

    def account(self, id_: int, kind: type[A]) -> A:
        """There is one object for an account, however many sessions and runs refer to it."""
        account = self._accounts.get(id_)
        if account is None:
            account = self._accounts[id_] = self._store.require("accounts", id_, kind)
        assert isinstance(account, kind)
        return account

    def save(self, account: Account) -> int:
        if not account.id:
            account.id = self._store.next_id("account")
            self._accounts[account.id] = account
        self._store.put("accounts", account.id, None, account)
        return account.id

    def quoter(self, model: Model) -> Quoter:
        return Quoter(self._store, model, self._experience)

    def watch(self, tree: TreeBudget, watcher: Watcher) -> None:
        self._watchers[tree] = watcher

    def unwatch(self, tree: TreeBudget) -> None:
        del self._watchers[tree]

    async def ask(self, request: Request) -> Outcome:
        """Wait for a decision. The caller must book a Hold, or store a helper, at once."""
        try:
            self.rules.submit(request)
            self._apply()
            if request.outcome is None:
                decided = self._waiting[request] = trio.Event()
                await decided.wait()
            # The run may have been stopped after the decision and before it woke.
            await trio.lowlevel.checkpoint_if_cancelled()
        except BaseException:
            self._undo(request)
            raise
        finally:
            self._waiting.pop(request, None)
        assert request.outcome is not None
        return request.outcome

    @contextmanager
    def book(
        self,
        hold: Hold,
        model: Model,
        ids: tuple[int, int, int],
        cause: str,
        charge_run: Callable[[Cost], None],
    ) -> Iterator[Booking]:
        """Store a hold, and settle it however the block ends.

        `ids` are the tree's, call's and run's.
        """
        priced = model.price is not None
        row = CallRow(*ids, cause, "open", priced, *hold.cost)
        self._store.put_call(row)
        booking = Booking()
        try:
            yield booking
        finally:
            usage = booking.usage
            if usage is None:
                row = row._replace(state="estimated")
            else:
                nanos = model.price.cost_nanos(usage, booking.sent_at_s) if model.price else 0
                counts = (usage.uncached_input, usage.cache_read, usage.cache_write, usage.output)
                row = CallRow(*row[:4], "billed", priced, usage.tokens, nanos, *counts)
            booking.charged = Cost(row.tokens, row.nanos)
            self._record(row, hold.run)
            charge_run(booking.charged)
            self.rules.settle(hold, booking.charged, estimated=usage is None, priced=priced)
            self._apply()

    def release(self, hold: Hold) -> None:
        """Give back a hold that was never booked."""
        self.rules.settle(hold, NOTHING, estimated=False, priced=True)
        self._apply()

    def charge_lost(self, row: CallRow, run: RunBudget) -> None:
        """Charge in full a hold that was open when the last daemon died."""
        for account in run.chain.accounts:
            account.charge(Cost(row.tokens, row.nanos), estimated=True, priced=row.priced)
        self._record(row._replace(state="estimated"), run)

    def expect(self, run: RunBudget, quote: Quote, input_tokens: int) -> None:
        self.rules.expect(run, quote, input_tokens)
        self._apply()

    def end(self, runs: Iterable[RunBudget], requests: Iterable[Request] = ()) -> None:
        self.rules.withdraw(requests)
        for run in runs:
            self.rules.end(run)
        self._apply()

    def go_on(self, tree: TreeBudget, raises: Mapping[Limit, int]) -> None:
        self.rules.go_on(tree, raises)
        self._changed(tree.account, tree.session, tree.pool)

    def finish(self, tree: TreeBudget) -> None:
        self.rules.finish(tree)
        self._changed(tree.account)

    @contextmanager
    def setting_limits(self, session: Account, *others: Account) -> Iterator[None]:
        """Limits set in this block reach every run under them at its next step."""
        yield
        self.rules.limits_changed([tree for tree in self._watchers if tree.session is session])
        self._changed(session, *others)

    def set_slots(self, slots: int) -> None:
        self.rules.set_slots(slots)
        self._apply()

    def _changed(self, *accounts: Account) -> None:
        for account in accounts:
            self.save(account)
        self._apply()

    def _record(self, row: CallRow, run: RunBudget) -> None:
        self._store.put_call(row)
        for account in run.chain.accounts:
            self.save(account)

    def _undo(self, request: Request) -> None:
        match request.outcome:
            case Hold() as hold:
                self.release(hold)
            case RunBudget() as helper:
                self.end([helper])
            case None:
                self.end([], [request])

    def _apply(self) -> None:
        effects = self.rules.effects
        while effects:
            match effects.popleft():
                case Decided(request):
                    if request in self._waiting:
                        self._waiting[request].set()
                case RanOut(request) as effect:
                    self.save(request.run.tree.account)
                    self._watchers[request.run.tree].ran_out(effect)
                case Unparked(tree):
                    self._watchers[tree].unparked()
