"""The one door to a model: `Spender.call`.

A spender pays for one piece of work, such as a tree of runs. Each attempt at a call goes:

1. Bound: `bounds` gives the most that it can cost.
2. Hold: the ledger books that on every account of the payer, once it fits. If it cannot fit, the
   payer parks, and `pauses` asks the person.
3. Commit: the hold is on disk.
4. Send: the caller's own function makes the request.
5. Settle: the ledger charges the usage, or the whole hold if that is unknown.

A failed attempt is made again as `retries` allows, with a hold of its own.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from outlay_protocol import events
from outlay_protocol.amounts import show
from outlay_protocol.status import InboxItem
from outlayd import clock
from outlayd.budget.accounts import NOTHING, Cost, Grant
from outlayd.budget.members import RunBudget, TreeBudget, grant_minimum
from outlayd.budget.requests import (
    Call,
    Denied,
    Hold,
    MakeClosingCall,
    NoMoreCalls,
    Spawn,
    UnpaidWork,
)
from outlayd.events import Feed
from outlayd.ids import name_of
from outlayd.metering import waits
from outlayd.metering.bounds import Bound, Quoter, Quoters
from outlayd.metering.keyring import Keyring
from outlayd.metering.ledger import CallKey, Ledger
from outlayd.metering.pauses import Pauses, Work
from outlayd.metering.payer import Payer
from outlayd.metering.records import Recorder
from outlayd.metering.retries import Retries, Retry
from outlayd.metering.waits import Wait
from outlayd.providers.credentials import Credentials
from outlayd.providers.messages import Failure, Usage
from outlayd.providers.models import Model
from outlayd.providers.requests import Size
from outlayd.questions.inbox import Sender
from outlayd.questions.notes import Notes
from outlayd.questions.questions import Questions
from outlayd.store.store import Store


class Billed(Protocol):
    @property
    def usage(self) -> Usage | None:
        """None if the provider reported none."""


R = TypeVar("R", bound=Billed)

# Makes one request, with this output cap.
Send = Callable[[int, Credentials], Awaitable[R | Failure]]

_WAIT_FOR_MODEL = Wait(waits.MODEL)


@dataclass(frozen=True, slots=True)
class Paid(Generic[R]):
    response: R
    output_cap: int


class Withdrawn(NamedTuple):
    """The caller no longer wanted the call by the time that it was admitted."""


def _do_nothing() -> None:
    pass


def _always() -> bool:
    return True


class Spender:
    """Making one puts its accounts under the ledger's rules, until `close`."""

    def __init__(
        self,
        id_: int,
        *,
        work: Work,
        budget: TreeBudget,
        keyring: Keyring,
        ledger: Ledger,
        quoters: Quoters,
        questions: Questions,
        notes: Notes,
        sender: Sender,
        feed: Feed,
        store: Store,
    ) -> None:
        self.id = id_
        self.budget = budget
        self.keyring = keyring
        self._recorder = Recorder(id_, feed.session, store)
        self.record = self._recorder.record
        self._work = work
        self._ledger = ledger
        self._quoters = quoters
        self._questions = questions
        self._notes = notes
        self._sender = sender
        self._feed = feed
        self._store = store
        self._call_ids = count(store.last_call(id_) + 1)
        self._spent_earlier = store.spent_by_payer(id_)
        self._payers: dict[RunBudget, Payer] = {}  # the live ones
        self._lacking_keys: dict[Payer, InboxItem] = {}
        self.pauses = Pauses(
            work=work,
            budget=budget,
            payers=self._payers,
            recorder=self._recorder,
            ledger=ledger,
            quoters=quoters,
            questions=questions,
            notes=notes,
            sender=sender,
            feed=feed,
        )
        ledger.open_spender(id_, budget, self.pauses)

    def close(self) -> None:
        self._ledger.close_spender(self.id, self.budget)

    # Payers

    def add_payer(
        self,
        id_: int,
        parent: Payer | None = None,
        grant: int | None = None,
        *,
        keeps_reserve: bool = True,
    ) -> Payer:
        """The first payer, or a stored one that was admitted before a restart.

        With `keeps_reserve`, the first keeps enough aside for one closing call.
        """
        granted = None if grant is None else self._ledger.account(grant, Grant)
        above = parent.budget if parent else None
        return self._payer(id_, RunBudget(self.budget, above, granted, keeps_reserve=keeps_reserve))

    async def admit_helper(
        self,
        parent: Payer,
        model: Model,
        first_call: Size,
        tokens: tuple[int, int] | None,
        *,
        catchable: bool,
        among: int,
    ) -> RunBudget | Denied:
        """The caller must pass an admitted one to `add_helper` before it next waits."""
        quoter = self.quoter(model)
        minimum = grant_minimum(quoter.quote, quoter.input_tokens(first_call))
        spawn = Spawn(parent.budget, tokens, minimum, catchable=catchable, among=among)
        outcome = await parent.ask(spawn)
        assert isinstance(outcome, RunBudget | Denied)
        return outcome

    def add_helper(self, id_: int, admitted: RunBudget) -> tuple[Payer, int | None]:
        """Its payer, and the id of its grant if it has one."""
        return self._payer(id_, admitted), self._ledger.open_helper(admitted)

    def end_payers(self, payers: list[Payer]) -> None:
        """Each comes before its parent. Their grants and reserves go back."""
        for payer in payers:
            del self._payers[payer.budget]
            self._recorder.forget_failure(payer.id)
        requests = [payer.request for payer in payers if payer.request]
        self._ledger.end([payer.budget for payer in payers], requests)
        self._questions.status_changed()

    def _payer(self, id_: int, budget: RunBudget) -> Payer:
        spent = Cost(*self._spent_earlier.pop(id_, NOTHING))
        payer = Payer(id_, budget, spent, self._ledger, self._questions.status_changed)
        self._payers[budget] = payer
        return payer

    # What payers may know and ask

    def quoter(self, model: Model) -> Quoter:
        return self._quoters.of(model)

    @property
    def working_ms(self) -> int:
        return self.budget.working_ms(self._ledger.now_ms())

    @property
    def slots(self) -> int:
        return self._ledger.slots

    @property
    def key_item(self) -> InboxItem | None:
        """For the inbox, while a call waits for a key."""
        return next(iter(self._lacking_keys.values()), None)

    def last_failure(self, payer: Payer) -> str | None:
        return self.record.failures.get(payer.id)

    async def admit_unpaid_work(self, payer: Payer) -> bool:
        """Whether the time limit leaves room for work that costs only time."""
        return not isinstance(await payer.ask(UnpaidWork(payer.budget)), Denied)

    def size_reserve(self, payer: Payer, model: Model, size: Size) -> None:
        """Keep enough aside for a closing call of this size."""
        quoter = self.quoter(model)
        self._ledger.size_reserve(payer.budget, quoter.quote, quoter.input_tokens(size))

    def can_close_with(self, payer: Payer, model: Model, size: Size, output_tokens: int) -> bool:
        """Whether the reserve and what is free would pay for this closing call."""
        quoter = self.quoter(model)
        return payer.budget.can_close_with(quoter.quote(quoter.input_tokens(size), output_tokens))

    # The door

    async def call(
        self,
        payer: Payer,
        model: Model,
        bound: Bound,
        send: Send[R],
        *,
        prepare: Callable[[], None] = _do_nothing,
        is_wanted: Callable[[], bool] = _always,
    ) -> Paid[R] | Failure | MakeClosingCall | NoMoreCalls | Withdrawn:
        """Pay for one call, with its retries.

        `is_wanted` is asked once the first attempt is admitted, which may be days later. What
        `prepare` stores is committed with each hold.

        Any step here can make the ledger find that a limit has run out, for this payer or another.
        So the `work` may be told to fail before this returns.
        """
        payer.will_call(model)
        quoter = self.quoter(model)
        input_tokens = quoter.input_tokens(bound.size)
        retries = Retries()
        while True:
            request = Call(
                payer.budget,
                quoter.quote,
                input_tokens,
                bound.output_tokens,
                output_min=bound.output_tokens_min,
                closing=bound.cause == "closing",
                opening=bound.is_opening,
            )
            hold = await payer.ask(request)
            if not isinstance(hold, Hold):
                assert isinstance(hold, MakeClosingCall | NoMoreCalls)
                return hold
            if not retries.failed and not is_wanted():
                self._ledger.release(hold)
                return Withdrawn()
            # The key is looked for only now, so that a parked step finds its pause without one.
            credentials = self.keyring.credentials_for(model)
            if credentials is None:
                self._ledger.release(hold)
                await self._wait_for_key(payer, model)
                continue

            key = CallKey(self.id, next(self._call_ids), payer.id)
            cause = "retry" if retries.failed else bound.cause
            with self._ledger.book(hold, model, key, cause, payer.add_spend) as booking:
                prepare()
                await self._store.commit()
                await trio.lowlevel.checkpoint_if_cancelled()
                booking.mark_sent()
                with payer.waiting(_WAIT_FOR_MODEL):
                    response = await send(hold.output_tokens, credentials)
                self._remember_failure(payer, response)
                if response.usage is not None:
                    booking.usage = response.usage
                    if response.usage.tokens:
                        quoter.learn(response.usage, input_tokens, hold.output_tokens)
            self._note_surprises(model, hold, booking.charged, response)

            if not isinstance(response, Failure):
                return Paid(response, hold.output_tokens)
            has_spent = self.budget.account.tokens.spent > 0
            retry = retries.after(response, has_spent=has_spent, is_watched=self._work.is_watched)
            if isinstance(retry, Failure):
                return retry
            await self._wait_to_retry(payer, response, retry)

    def _remember_failure(self, payer: Payer, response: Billed) -> None:
        if isinstance(response, Failure):
            self._recorder.remember_failure(payer.id, response.message)
        else:
            self._recorder.forget_failure(payer.id)

    def _note_surprises(self, model: Model, hold: Hold, charged: Cost, response: Billed) -> None:
        if charged.tokens > hold.cost.tokens or charged.nanos > hold.cost.nanos:
            billed = show(charged.tokens, "tokens")
            held = show(hold.cost.tokens, "tokens")
            self._notes.add(
                f"{model.name} billed {billed} tokens for a call that was held at {held}. "
                "The meter has the true figure, and later holds are wider."
            )
        if response.usage is not None:
            return
        if isinstance(response, Failure):
            self._notes.add(
                "Failed calls were charged their holds, as estimated. ", response.message
            )
        else:
            self._notes.add(
                f"{model.name} reports no usage, so each call is charged its hold, as estimated."
            )

    async def _wait_to_retry(self, payer: Payer, failure: Failure, retry: Retry) -> None:
        at = clock.now() + retry.delay_s
        run = name_of("run", payer.id)
        self._feed.emit(events.Retrying(run, failure.message, retry.failed, retry.most, round(at)))
        when = time.strftime("%H:%M:%S", time.localtime(at))
        detail = f"try {retry.failed + 1} of {retry.most} at {when}: {failure.message}"
        with payer.waiting(Wait(waits.RETRY, detail)):
            await trio.sleep(retry.delay_s)

    async def _wait_for_key(self, payer: Payer, model: Model) -> None:
        """After a restart, until the keyring is offered the same key."""
        missing = self.keyring.what_is_missing(model)
        command = f"outlay wait {self._feed.name}"
        name = name_of("run", self.id)
        item = self._sender.item(name, "key", f"{missing}.", command, int(clock.now()))
        if not self._lacking_keys:
            self._sender.notify(item)
        self._lacking_keys[payer] = item
        try:
            with payer.waiting(Wait(waits.KEY, f"{missing}: run `{command}` with it set")):
                await self.keyring.wait_for(model)
        finally:
            del self._lacking_keys[payer]
