"""Requests that wait for a person: when they come to fit unasked, and what Continue adds.

A parked request can come to fit without a raise, as when another tree's reserve is released.
Thousands may be parked, so they are not all looked at after every call. Each limit that is in the
way keeps a heap of what its requests need of it, and only those at the top are looked at.

Nothing is ever taken out of the middle of a heap. A request that is unparked, or parked anew,
leaves its old entry behind, and that is dropped when it comes to the top.
"""

from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from outlay_protocol.amounts import Unit
from outlay_protocol.status import UNITS
from outlayd.budget.accounts import NO_LIMIT, Account, Limit
from outlayd.budget.members import Reserve, TreeBudget
from outlayd.budget.requests import Call, Request

_ticket = attrgetter("ticket")


class _Need(NamedTuple):
    amount: int  # the limit blocks the request while less than this is attainable
    serial: int  # breaks ties
    blocking: list[Limit]  # once its request has another list, or none, this is out of date
    request: Request


class _Parked:
    """One tree's parked requests."""

    def __init__(self) -> None:
        self.blocking: dict[Request, list[Limit]] = {}
        self.heaps: dict[Limit, list[_Need]] = {}
        self.shown: dict[Limit, int] = {}  # each blocking limit's value, as the card has it

    def affordable(self, limit: Limit) -> Iterator[Request]:
        """Only as many as fit together. The rest would queue behind them, and be parked again."""
        heap = self.heaps[limit]
        room = limit.attainable
        while heap and heap[0].amount <= room:
            need = heappop(heap)
            if self.blocking.get(need.request) is need.blocking:
                yield need.request
                if len(need.blocking) == 1:  # else another limit may keep it from taking any
                    room -= max(0, need.amount)


class Parking:
    def __init__(self) -> None:
        # By outermost account, as only trees that share that can make room for each other.
        self._trees: dict[Account, dict[TreeBudget, _Parked]] = {}
        self._serials = count()

    def _of(self, tree: TreeBudget) -> _Parked | None:
        trees = self._trees.get(tree.outermost)
        return trees.get(tree) if trees else None

    def parked(self, tree: TreeBudget) -> Mapping[Request, list[Limit]]:
        parked = self._of(tree)
        return parked.blocking if parked else {}

    def park(self, request: Request, now_ms: int) -> None:
        tree = request.run.tree
        parked = self._trees.setdefault(tree.outermost, {}).setdefault(tree, _Parked())
        own = _own_reserve(request)
        lacks = {limit: n for limit, n in request.shortages(now_ms, in_full=False) if n > 0}
        blocking = parked.blocking[request] = list(lacks)
        for limit, lack in lacks.items():
            parked.shown.setdefault(limit, limit.most)
            # What a root's own reserve gains is room for it too, so it is looked at every time.
            amount = -NO_LIMIT if own and limit in own.amounts else limit.attainable + lack
            need = _Need(amount, next(self._serials), blocking, request)
            heappush(parked.heaps.setdefault(limit, []), need)

    def unpark(self, request: Request) -> bool:
        """Whether it was its tree's last parked request."""
        tree = request.run.tree
        parked = self._of(tree)
        if parked is None or parked.blocking.pop(request, None) is None or parked.blocking:
            return False
        del self._trees[tree.outermost][tree]
        if not self._trees[tree.outermost]:
            del self._trees[tree.outermost]
        return True

    def redraw_card(self, tree: TreeBudget) -> None:
        """A person has set a limit, so its card starts from the new values."""
        if parked := self._of(tree):
            parked.shown.clear()

    def due(self, outermost: Account, *, every: bool) -> list[Request]:
        """Those that may now fit. The caller must park each again, or unpark it."""
        due: list[Request] = []
        for parked in self._trees.get(outermost, {}).values():
            if every:
                parked.heaps.clear()
                due += parked.blocking
            for limit in parked.heaps:
                due += parked.affordable(limit)
        return sorted(set(due), key=_ticket) if due else due

    def raises(self, tree: TreeBudget, more: Mapping[Unit, int], now_ms: int) -> dict[Limit, int]:
        parked = self._of(tree) or _Parked()
        amounts: dict[Limit, int] = {}
        for request in sorted(parked.blocking, key=_ticket):
            for limit in parked.blocking[request]:
                if limit not in amounts:
                    amount = more.get(UNITS[limit.name], limit.base or 0)
                    # Another tree's card may have raised it since this one was drawn.
                    amount = max(0, parked.shown[limit] + amount - limit.most)
                    amounts[limit] = _enough(request, limit, amount, now_ms)
        return amounts


def _enough(request: Request, limit: Limit, amount: int, now_ms: int) -> int:
    """At least `amount`, and enough for `request` in full. Reserves take part of any raise."""
    lack = dict(request.shortages(now_ms, in_full=True)).get(limit, 0)
    others = [reserve for reserve in limit.reserves if reserve is not _own_reserve(request)]
    while True:
        growth = sum(reserve.lack(limit, limit.most + amount) for reserve in others)
        if amount >= lack + growth:
            return amount
        amount = lack + growth


def _own_reserve(request: Request) -> Reserve | None:
    return request.run.reserve if isinstance(request, Call) else None
