"""What a run asks of the budget (a call, a helper, time for a tool), and whether they fit now.

Nothing here changes an account.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from outlayd.budget.accounts import NO_LIMIT, NOTHING, Cost, Limit
from outlayd.budget.members import OUTPUT_TOKENS_MIN, Quote, RunBudget, closing_cost

Lane = tuple[Limit, bool]  # a limit, and whether the asker's spending is already earmarked there

STEP_MS = 1000  # the least working time that an answer to a pause leaves


class Hold(Struct, frozen=True, eq=False):
    run: RunBudget
    cost: Cost
    output_tokens: int  # the cap to send


class MakeClosingCall(Struct, frozen=True):
    """No more work: make the closing call."""

    limits: tuple[Limit, ...]


class NoMoreCalls(Struct, frozen=True):
    """No more calls: end with the findings so far."""

    limits: tuple[Limit, ...]


class Denied(Struct, frozen=True):
    """No helper. For a grant, `free` tokens of `limit` were left and `needed` were not."""

    why: Literal["finishing", "too_small", "unfunded", "exhausted"]
    needed: int = 0
    free: int = 0
    limit: Limit | None = None


class Proceed(Struct, frozen=True):
    pass


Outcome = Hold | MakeClosingCall | NoMoreCalls | RunBudget | Denied | Proceed


class Fits(NamedTuple):
    size: int | None  # a call's output cap, or a helper's grant


class MustWait(NamedTuple):
    lane: Lane


class Exhausted(NamedTuple):
    pass


Verdict = Fits | MustWait | Exhausted | NoMoreCalls | Denied | Proceed


def returning(lane: Lane) -> int:
    """What may still come back. A call inside a grant never waits for a grant's refund."""
    limit, earmarked = lane
    return limit.held if earmarked else limit.held + limit.earmarked


class Request:
    __slots__ = ("outcome", "run", "ticket")

    def __init__(self, run: RunBudget) -> None:
        self.run = run
        self.ticket = 0  # its place among requests: lower goes first
        self.outcome: Outcome | None = None

    def lanes(self) -> tuple[Lane, ...]:
        """The queues in which it takes its turn."""
        raise NotImplementedError

    def judge(self, now_ms: int) -> Verdict:
        raise NotImplementedError

    def shortages(self, now_ms: int, *, in_full: bool) -> Iterator[tuple[Limit, int]]:
        """What each limit would lack even if all came back that can. Zero or less is enough."""
        raise NotImplementedError

    def blocking(self, now_ms: int) -> list[Limit]:
        return [limit for limit, lack in self.shortages(now_ms, in_full=False) if lack > 0]

    def _time_shortage(self, now_ms: int, in_full: bool) -> tuple[Limit, int]:
        tree = self.run.tree
        step_ms = STEP_MS if in_full else 1
        return tree.account.time, tree.working_ms(now_ms) + step_ms - tree.account.time.most


class Call(Request):
    """A model call. An ordinary one must leave its run's closing call paid for."""

    __slots__ = ("closing", "input_tokens", "keep", "output_min", "output_tokens", "quote")

    def __init__(
        self,
        run: RunBudget,
        quote: Quote,
        input_tokens: int,
        output_tokens: int,
        *,
        output_min: int = OUTPUT_TOKENS_MIN,
        closing: bool = False,
        opening: bool = False,
    ) -> None:
        super().__init__(run)
        self.quote = quote
        self.input_tokens = input_tokens
        self.closing = closing
        self.output_tokens = output_tokens
        self.output_min = min(output_min, output_tokens)
        # The bound on a conversation's opening call is several times too high, and there is
        # nothing found yet to lose. Counting it twice would turn away budgets that are enough.
        self.keep = NOTHING
        if run.reserve and not closing:
            self.keep = closing_cost(quote, 0 if opening else input_tokens)

    def lanes(self) -> tuple[Lane, ...]:
        return self.run.chain.limits

    def judge(self, now_ms: int) -> Verdict:
        run = self.run
        if run.parent and run.tree.account.finishing == "money":
            return NoMoreCalls(())
        if not self.closing and self._time_shortage(now_ms, False)[1] > 0:
            return Exhausted()
        output = self.output_tokens
        cost = self.quote(self.input_tokens, output)
        for lane in run.chain.limits:
            limit = lane[0]
            if limit.base is None or cost[limit.part] <= (room := self._room(lane)):
                continue
            if returning(lane):
                return MustWait(lane)
            output = self._largest_output(limit, room, output)
            if output < self.output_min:
                return Exhausted()
            cost = self.quote(self.input_tokens, output)
        return Fits(output)

    def shortages(self, now_ms: int, *, in_full: bool) -> Iterator[tuple[Limit, int]]:
        cost = self.quote(self.input_tokens, self.output_tokens if in_full else self.output_min)
        for lane in self.run.chain.limits:
            yield lane[0], cost[lane[0].part] - self._room(lane) - returning(lane)
        if not self.closing:
            yield self._time_shortage(now_ms, in_full)

    def _room(self, lane: Lane) -> int:
        room = self.run.room(*lane)
        reserve = self.run.reserve
        return room - self.keep[lane[0].part] if reserve and lane[0] in reserve.amounts else room

    def _largest_output(self, limit: Limit, room: int, most: int) -> int:
        def cost(output: int) -> int:
            return self.quote(self.input_tokens, output)[limit.part]

        return bisect_right(range(most + 1), room, key=cost) - 1


class UnpaidWork(Request):
    """Work that takes only time, such as a script's tool call."""

    __slots__ = ()

    def lanes(self) -> tuple[Lane, ...]:
        return ()

    def judge(self, now_ms: int) -> Verdict:
        if not self.blocking(now_ms):
            return Proceed()
        if self.run.tree.account.finishing == "money":
            return Denied("finishing")
        return Exhausted()

    def shortages(self, now_ms: int, *, in_full: bool) -> Iterator[tuple[Limit, int]]:
        yield self._time_shortage(now_ms, in_full)


class Spawn(Request):
    """A helper, with a grant from `tokens[0]` to `tokens[1]` or with none.

    Under `fail`, a `catchable` one is denied where another would end the tree. `among` counts it
    and the siblings that will ask next.
    """

    __slots__ = ("_among", "_minimum", "_tokens", "catchable")

    def __init__(
        self,
        parent: RunBudget,
        tokens: tuple[int, int] | None,
        minimum: int,
        *,
        catchable: bool = False,
        among: int = 1,
    ) -> None:
        super().__init__(parent)
        self._tokens = tokens
        self._minimum = minimum
        self.catchable = catchable
        self._among = among

    def lanes(self) -> tuple[Lane, ...]:
        if not self._range() or not self._may_wait():
            return ()
        return tuple((limit, False) for limit in self.run.helper_chain.funders)

    def judge(self, now_ms: int) -> Verdict:
        if self.run.tree.account.is_finishing:
            return Denied("finishing")
        asked = self._range()
        if asked and asked[1] < self._minimum:
            return Denied("too_small", self._minimum)
        if any(lack > 0 for _, lack in self._shape_shortages(now_ms, False)):
            return Exhausted()
        if not asked:
            return Fits(None)
        needed = max(asked[0], self._minimum)
        tightest = min(self.run.helper_chain.funders, key=lambda limit: limit.free)
        if tightest.free >= needed:
            # Siblings that cannot wait for a refund would get nothing after one that took the top.
            sharers = self._among if self._tokens is None and not self._may_wait() else 1
            return Fits(min(asked[1], max(needed, tightest.free // sharers)))
        if not self._may_wait():
            return Denied("unfunded", needed, max(0, tightest.free), tightest)
        return MustWait((tightest, False)) if returning((tightest, False)) else Exhausted()

    def shortages(self, now_ms: int, *, in_full: bool) -> Iterator[tuple[Limit, int]]:
        yield from self._shape_shortages(now_ms, in_full)
        if asked := self._range():
            for limit, _ in self.lanes():
                yield limit, max(asked[0], self._minimum) - limit.attainable

    def _shape_shortages(self, now_ms: int, in_full: bool) -> Iterator[tuple[Limit, int]]:
        account = self.run.tree.account
        yield account.depth, self.run.depth + 1 - account.depth.most
        yield account.children, self.run.children + 1 - account.children.most
        yield self._time_shortage(now_ms, in_full)

    def _may_wait(self) -> bool:
        return not self.run.chain.grant and self.run.tree.account.policy != "finish"

    def _range(self) -> tuple[int, int] | None:
        """What was asked for, within the pool's floor and ceiling as they are now."""
        pool = self.run.tree.pool
        ceiling = NO_LIMIT if pool.ceiling is None else pool.ceiling
        floor = min(pool.floor or 0, ceiling)
        if self._tokens is None:
            return None if pool.ceiling is None else (floor, ceiling)
        bottom, top = (min(max(tokens, floor), ceiling) for tokens in self._tokens)
        return bottom, top
