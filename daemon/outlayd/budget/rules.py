"""Admission, settlement and running out: every change to an account is a method of `Rules`.

Invariants
- No hold is admitted past a limit. A slot and a hold are taken together, and a waiting request
  has neither.
- A request waits only for what is sure to end: a call in flight, a grant that it is not inside,
  an earlier request in the same queue, or a person.
- Each method decides all that it can before it returns, and leaves what it did in `effects`.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from typing import Literal, NamedTuple

from outlay_protocol.amounts import Unit
from outlayd.budget.accounts import Cost, Limit, new_grant
from outlayd.budget.members import Quote, RunBudget, TreeBudget
from outlayd.budget.parking import Parking
from outlayd.budget.queues import LimitQueues, SlotLine
from outlayd.budget.requests import (
    Call,
    Denied,
    Exhausted,
    Fits,
    Hold,
    MakeClosingCall,
    MustWait,
    NoMoreCalls,
    Outcome,
    Proceed,
    Request,
    Spawn,
)


class Decided(NamedTuple):
    request: Request


class RanOut(NamedTuple):
    """A request met `limits`. `then` is the tree's policy, `close` for a grant, or `refuse`."""

    request: Request
    limits: tuple[Limit, ...]
    then: Literal["pause", "finish", "fail", "close", "refuse"]


class Unparked(NamedTuple):
    tree: TreeBudget


Effect = Decided | RanOut | Unparked


class Rules:
    def __init__(self, slots: int, now_ms: Callable[[], int]) -> None:
        self.effects: deque[Effect] = deque()
        self.slots = slots
        self.in_flight = 0
        self.now_ms = now_ms
        self.is_admitting = True
        self._tickets = count(1)
        self._queues = LimitQueues()
        self._line = SlotLine()
        self._to_recheck: deque[Request] = deque()
        self._parking = Parking()
        self._undecided: dict[TreeBudget, dict[Request, None]] = {}

    def submit(self, request: Request) -> None:
        request.ticket = next(self._tickets)
        self._undecided.setdefault(request.run.tree, {})[request] = None
        self._to_recheck.append(request)
        if isinstance(request, Call):
            if request.closing:
                request.ticket *= -1  # it is paid for, so it goes first
            elif request.run.reserve:
                request.run.reserve.helpers = 0  # their results are in this request
                self.expect(request.run, request.quote, request.input_tokens)
        self._pump()

    def expect(self, run: RunBudget, quote: Quote, input_tokens: int) -> None:
        """Size a run's reserve for a closing call over this much conversation."""
        if run.reserve:
            run.reserve.expect(quote, input_tokens)
            self._loosened(run.tree, run.reserve.amounts)

    def withdraw(self, requests: Iterable[Request]) -> None:
        """Forget undecided requests."""
        for request in requests:
            self._remove(request)
        self._pump()

    def settle(self, hold: Hold, cost: Cost, *, estimated: bool, priced: bool) -> None:
        chain = hold.run.chain
        released = Cost(-hold.cost.tokens, -hold.cost.nanos)
        for account in chain.accounts:
            account.hold(released)
            account.charge(cost, estimated=estimated, priced=priced)
        self.in_flight -= 1
        self._loosened(hold.run.tree, (limit for limit, _ in chain.limits))

    def end(self, run: RunBudget) -> None:
        """Return a run's reserve and what is left of its grant."""
        run.end()
        self._loosened(run.tree, (limit for limit, _ in run.chain.limits))

    def limits_changed(self, trees: Iterable[TreeBudget]) -> None:
        """To be called, after a person sets a limit, with every live tree under it."""
        for tree in trees:
            self._parking.redraw_card(tree)
            self._limits_changed(tree)

    def set_slots(self, slots: int) -> None:
        self.slots = slots
        self._pump()

    def stop_admitting(self) -> None:
        self.is_admitting = False

    def undecided(self, tree: TreeBudget) -> Collection[Request]:
        return self._undecided.get(tree, ())

    def parked(self, tree: TreeBudget) -> Mapping[Request, list[Limit]]:
        """The requests that wait for a person, each with the limits in its way."""
        return self._parking.parked(tree)

    def waiting_for(self, request: Request) -> Literal["pause", "slot", "budget"]:
        if request in self.parked(request.run.tree):
            return "pause"
        return "slot" if request in self._line else "budget"

    def raises(self, tree: TreeBudget, more: Mapping[Unit, int]) -> dict[Limit, int]:
        """What Continue would add to each blocking limit."""
        return self._parking.raises(tree, more, self.now_ms())

    def go_on(self, tree: TreeBudget, raises: Mapping[Limit, int]) -> None:
        """Continue with more."""
        for limit, amount in raises.items():
            limit.raised += amount
            limit.source = "session"
        for request in list(self.parked(tree)):
            self._unpark(request)
        self._limits_changed(tree)

    def finish(self, tree: TreeBudget) -> None:
        """Finish without helpers."""
        self._finish(tree, {limit for limits in self.parked(tree).values() for limit in limits})
        self._pump()

    def _limits_changed(self, tree: TreeBudget) -> None:
        self._to_recheck.extend(sorted(self.undecided(tree), key=lambda request: request.ticket))
        self._loosened(tree, (limit for limit, _ in tree.helper_chain.limits), anew=True)

    def _loosened(self, tree: TreeBudget, limits: Iterable[Limit], *, anew: bool = False) -> None:
        """Room goes to reserves first, then to those who wait, then to those who are parked."""
        for limit in limits:
            limit.top_up_reserves()
            self._to_recheck.extend(self._queues.heads(limit))
        for request in self._parking.due(tree.outermost, every=anew):
            blocking = request.blocking(self.now_ms())
            if blocking and blocking[0].name != "grant":
                self._parking.park(request, self.now_ms())
            else:
                self._unpark(request)
                self._to_recheck.append(request)
        self._pump()

    def _pump(self) -> None:
        while True:
            slot_free = self.is_admitting and self.in_flight < self.slots
            if self._to_recheck:
                request = self._to_recheck.popleft()
                tree = request.run.tree
                if request in self.undecided(tree) and request not in self.parked(tree):
                    self._consider(request, has_slot=slot_free and not self._line)
            elif slot_free and self._line:
                self._consider(self._line.next(), has_slot=True)
            else:
                return

    def _consider(self, request: Request, *, has_slot: bool) -> None:
        verdict = request.judge(self.now_ms())
        if isinstance(verdict, Fits | MustWait) and (lane := self._queues.blocked_lane(request)):
            verdict = MustWait(lane)
        match verdict:
            case Fits(size) if not isinstance(request, Call):
                grant = None if size is None else new_grant(size)
                self._decide(request, RunBudget(request.run.tree, request.run, grant))
            case Fits(int(output_tokens)) if has_slot and isinstance(request, Call):
                self._decide(request, self._book(request, output_tokens))
            case Fits():
                self._line.join(request)
            case MustWait(lane):
                self._line.leave(request)
                self._to_recheck.extend(self._queues.join(request, lane))
            case Exhausted():
                self._run_out(request, request.blocking(self.now_ms()))
            case Denied(limit=Limit() as limit):
                then: Literal["close", "finish"] = "close" if limit.name == "grant" else "finish"
                self.effects.append(RanOut(request, (limit,), then))
                self._decide(request, verdict)
            case NoMoreCalls() | Denied() | Proceed():
                self._decide(request, verdict)

    def _book(self, call: Call, output_tokens: int) -> Hold:
        hold = Hold(call.run, call.quote(call.input_tokens, output_tokens), output_tokens)
        reserve = call.run.reserve
        if reserve:
            reserve.release()
        for account in call.run.chain.accounts:
            account.hold(hold.cost)
        if reserve:
            reserve.expect(None if call.closing else call.quote, call.input_tokens)
        if not call.run.parent:
            call.run.tree.account.closing = call.keep
        self.in_flight += 1
        return hold

    def _run_out(self, request: Request, limits: list[Limit]) -> None:
        run = request.run
        tree = request.run.tree
        can_close = isinstance(request, Call) and not request.closing
        if limits[0].name == "grant":
            grant = (limits[0],)
            self.effects.append(RanOut(request, grant, "close"))
            self._decide(
                request, MakeClosingCall(grant) if can_close and run.grant else NoMoreCalls(grant)
            )
            return
        met = tuple(limits)
        if tree.account.policy == "fail" and isinstance(request, Spawn) and request.catchable:
            self.effects.append(RanOut(request, met, "refuse"))
            self._decide(request, Denied("exhausted", limit=limits[0]))
            return
        self.effects.append(RanOut(request, met, tree.account.policy))
        if tree.account.policy != "finish":
            self._leave_queues(request)
            self._parking.park(request, self.now_ms())  # under `fail`, until its run is ended
        elif isinstance(request, Call):
            self._finish(tree, limits)
            self._decide(
                request,
                MakeClosingCall(met)
                if can_close and run.reserve and not run.parent
                else NoMoreCalls(met),
            )
        else:
            self._finish(tree, limits)

    def _finish(self, tree: TreeBudget, limits: Iterable[Limit]) -> None:
        account = tree.account
        money = any(limit.name not in ("depth", "children") for limit in limits)
        account.policy = "finish"
        account.finishing = "money" if money or account.finishing == "money" else "shape"
        for request in list(self.parked(tree)):
            self._unpark(request)
        self._to_recheck.extend(self.undecided(tree))

    def _unpark(self, request: Request) -> None:
        if self._parking.unpark(request):
            self.effects.append(Unparked(request.run.tree))

    def _decide(self, request: Request, outcome: Outcome) -> None:
        self._remove(request)
        request.outcome = outcome
        self.effects.append(Decided(request))

    def _remove(self, request: Request) -> None:
        tree = request.run.tree
        if tree in self._undecided:
            self._undecided[tree].pop(request, None)
            if not self._undecided[tree]:
                del self._undecided[tree]
        self._leave_queues(request)
        self._unpark(request)

    def _leave_queues(self, request: Request) -> None:
        self._line.leave(request)
        self._to_recheck.extend(self._queues.leave(request))
