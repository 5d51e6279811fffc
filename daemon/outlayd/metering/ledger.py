"""The only writer of accounts: the budget rules, with a disk and a scheduler round them.

Invariants
- A hold is on disk before its request leaves. Its row names the accounts that it is booked on.
- A charge is stored in the same commit as the accounts that it changes.
- A hold that was open when the last daemon died is charged in full before anything else happens.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio

from outlay_protocol.amounts import Unit
from outlayd.budget.accounts import NOTHING, Account, Cost, Grant, Limit, Pool, TreeAccount
from outlayd.budget.members import Quote, RunBudget, TreeBudget
from outlayd.budget.presets import Preset
from outlayd.budget.requests import Hold, Outcome, Request
from outlayd.budget.rules import Decided, RanOut, Rules, Unparked
from outlayd.budget.settings import Setting
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model
from outlayd.store.store import CallRow, Store

A = TypeVar("A", bound=Account)

SLOTS = 8  # until config says otherwise


class Watcher(Protocol):
    def ran_out(self, effect: RanOut) -> None: ...
    def unparked(self) -> None: ...


class CallKey(NamedTuple):
    spender: int
    id: int
    payer: int


class Booking:
    """A booked hold. It is charged nothing until it is sent, and then all until usage is known."""

    __slots__ = ("charged", "priced_at_s", "usage")

    def __init__(self) -> None:
        self.usage: Usage | Literal["unknown"] = Usage()
        self.priced_at_s = time.time()  # some prices change with the hour
        self.charged = NOTHING  # once it is settled

    def mark_sent(self) -> None:
        self.usage = "unknown"
        self.priced_at_s = time.time()


class Ledger:
    def __init__(self, store: Store) -> None:
        self._rules = Rules(SLOTS, self.now_ms)
        self._store = store
        self._accounts: WeakValueDictionary[int, Account] = WeakValueDictionary()
        self._ids: WeakKeyDictionary[Account, int] = WeakKeyDictionary()
        self._watchers: dict[TreeBudget, Watcher] = {}
        self._waiting: dict[Request, trio.Event] = {}

    # Reading

    def now_ms(self) -> int:
        """On the clock by which working time is counted."""
        return int(trio.current_time() * 1000)

    @property
    def slots(self) -> int:
        return self._rules.slots

    @property
    def calls_in_flight(self) -> int:
        return self._rules.in_flight

    @property
    def is_admitting(self) -> bool:
        return self._rules.is_admitting

    def waiting_for(self, request: Request) -> Literal["pause", "slot", "budget"]:
        return self._rules.waiting_for(request)

    def parked(self, tree: TreeBudget) -> Mapping[Request, list[Limit]]:
        """The requests that wait for a person, each with the limits in its way."""
        return self._rules.parked(tree)

    def raises(self, tree: TreeBudget, more: Mapping[Unit, int]) -> dict[Limit, int]:
        """What Continue would add to each limit that is in the way."""
        return self._rules.raises(tree, more)

    # Accounts

    def account(self, id_: int, kind: type[A]) -> A:
        """There is one object for an account, however many sessions and runs refer to it."""
        account = self._accounts.get(id_)
        if account is None:
            kinds: Any = Account | Pool | TreeAccount | Grant
            account = self._store.require("accounts", id_, kinds)
            self._accounts[id_] = account
            self._ids[account] = id_
        assert isinstance(account, kind)
        return account

    def open_account(self, account: Account) -> int:
        """Take a new account into the ledger, which is its only writer from then on."""
        id_ = self._store.next_id("account")
        self._accounts[id_] = account
        self._ids[account] = id_
        self._save(account)
        return id_

    def open_helper(self, helper: RunBudget) -> int | None:
        """Store what admitting a helper changed. Returns the id of its grant, if it has one."""
        self._save(helper.tree.account)
        return self.open_account(helper.grant) if helper.grant else None

    def set_limits(
        self,
        settings: Sequence[Setting],
        session: Account,
        pool: Pool,
        trees: Sequence[TreeAccount] = (),
        preset: Preset | None = None,
    ) -> None:
        """The limits reach every run under them at its next step."""
        for tree in trees:
            if preset:
                preset.apply(tree)
        for setting in settings:
            setting.apply(session, pool, trees)
        self._rules.limits_changed(
            [tree for tree in self._watchers if session in tree.root_chain.accounts]
        )
        self._changed(session, pool, *trees)

    def count_work(self, tree: TreeBudget, change: int) -> None:
        """A model call or a tool has started, or with a negative `change` has ended."""
        tree.count_work(change, self.now_ms())
        if change < 0:
            self._save(tree.account)

    # Spenders

    def charge_lost_calls(self) -> None:
        """At the daemon's start."""
        for row in self._store.open_calls():
            accounts = [self.account(id_, Account) for id_ in row.accounts]
            for account in accounts:
                account.charge(Cost(row.tokens, row.nanos), estimated=True, priced=row.priced)
            self._record(row._replace(state="estimated"), accounts)

    def open_spender(self, id_: int, tree: TreeBudget, watcher: Watcher) -> None:
        self._watchers[tree] = watcher
        self._store.set_listed("open_spenders", id_, True)

    def close_spender(self, id_: int, tree: TreeBudget) -> None:
        del self._watchers[tree]
        self._save(tree.account)
        self._store.set_listed("open_spenders", id_, False)

    # Requests

    async def ask(self, request: Request) -> Outcome:
        """Wait for a decision. The caller must book a Hold, or store a helper, at once."""
        try:
            self._rules.submit(request)
            self._apply_effects()
            if request.outcome is None:
                decided = self._waiting[request] = trio.Event()
                await decided.wait()
            # The asker may have been stopped after the decision and before it woke.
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
        self, hold: Hold, model: Model, key: CallKey, cause: str, on_charge: Callable[[Cost], None]
    ) -> Iterator[Booking]:
        """Store a hold, and settle it however the block ends."""
        accounts = hold.run.chain.accounts
        row = CallRow(
            *key,
            cause=cause,
            state="open",
            priced=model.price is not None,
            tokens=hold.cost.tokens,
            nanos=hold.cost.nanos,
            at=int(time.time()),
            model=model.name,
            accounts=[self._ids[account] for account in accounts],
        )
        self._store.put_call(row)
        booking = Booking()
        try:
            yield booking
        finally:
            row = _settled(row, booking, model)
            booking.charged = Cost(row.tokens, row.nanos)
            self._record(row, accounts)
            on_charge(booking.charged)
            estimated = row.state == "estimated"
            self._rules.settle(hold, booking.charged, estimated=estimated, priced=row.priced)
            self._apply_effects()

    def release(self, hold: Hold) -> None:
        """Give back a hold that was never booked."""
        self._rules.settle(hold, NOTHING, estimated=False, priced=True)
        self._apply_effects()

    def size_reserve(self, run: RunBudget, quote: Quote, input_tokens: int) -> None:
        self._rules.expect(run, quote, input_tokens)
        self._apply_effects()

    def end(self, runs: Iterable[RunBudget], requests: Iterable[Request] = ()) -> None:
        self._rules.withdraw(requests)
        for run in runs:
            self._rules.end(run)
        self._apply_effects()

    def go_on(self, tree: TreeBudget, raises: Mapping[Limit, int]) -> None:
        self._rules.go_on(tree, raises)
        self._changed(*tree.helper_chain.accounts)

    def finish(self, tree: TreeBudget) -> None:
        self._rules.finish(tree)
        self._changed(tree.account)

    def set_slots(self, slots: int) -> None:
        self._rules.set_slots(slots)
        self._apply_effects()

    def stop_admitting(self) -> None:
        self._rules.stop_admitting()

    def _save(self, account: Account) -> None:
        """As it stands at the next commit."""
        self._store.put("accounts", self._ids[account], None, account)

    def _changed(self, *accounts: Account) -> None:
        for account in accounts:
            self._save(account)
        self._apply_effects()

    def _record(self, row: CallRow, accounts: Iterable[Account]) -> None:
        self._store.put_call(row)
        for account in accounts:
            self._save(account)

    def _undo(self, request: Request) -> None:
        match request.outcome:
            case Hold() as hold:
                self.release(hold)
            case RunBudget() as helper:
                self.end([helper])
            case None:
                self.end([], [request])

    def _apply_effects(self) -> None:
        effects = self._rules.effects
        while effects:
            match effects.popleft():
                case Decided(request):
                    if request in self._waiting:
                        self._waiting[request].set()
                case RanOut(request) as effect:
                    self._save(request.run.tree.account)
                    self._watchers[request.run.tree].ran_out(effect)
                case Unparked(tree):
                    self._watchers[tree].unparked()


def _settled(row: CallRow, booking: Booking, model: Model) -> CallRow:
    usage = booking.usage
    if not isinstance(usage, Usage):
        return row._replace(state="estimated")
    return row._replace(
        state="billed",
        tokens=usage.tokens,
        nanos=model.price.cost_nanos(usage, booking.priced_at_s) if model.price else 0,
        uncached_input=usage.uncached_input,
        cache_read=usage.cache_read,
        cache_write=usage.cache_write,
        output=usage.output,
    )
