"""Requests that wait for a person: when they come to fit unasked, and what Continue adds."""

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
    blocking: list[Limit]  # once `tree.parked` has another list, or none, this is out of date
    request: Request


class Parking:
    """Thousands may be parked, so each blocking limit keeps a heap of what they need of it."""

    def __init__(self) -> None:
        self._needs: dict[Account, dict[TreeBudget, dict[Limit, list[_Need]]]] = {}  # by session
        self._serials = count()

    def park(self, request: Request, now_ms: int) -> None:
        tree, own = request.run.tree, _own_reserve(request)
        lacks = {limit: n for limit, n in request.shortages(now_ms, in_full=False) if n > 0}
        blocking = tree.parked[request] = list(lacks)
        heaps = self._needs.setdefault(tree.session, {}).setdefault(tree, {})
        for limit, lack in lacks.items():
            tree.shown.setdefault(limit, limit.most)
            # What a root's own reserve gains is room for it too, so it is looked at every time.
            amount = -NO_LIMIT if own and limit in own.amounts else limit.attainable + lack
            need = _Need(amount, next(self._serials), blocking, request)
            heappush(heaps.setdefault(limit, []), need)

    def unpark(self, request: Request) -> bool:
        """Whether it was its tree's last parked request."""
        tree = request.run.tree
        if tree.parked.pop(request, None) is None or tree.parked:
            return False
        tree.shown.clear()
        del self._needs[tree.session][tree]
        if not self._needs[tree.session]:
            del self._needs[tree.session]
        return True

    def due(self, session: Account, *, every: bool) -> list[Request]:
        """Those that may now fit. The caller must park each again, or unpark it."""
        due: list[Request] = []
        for tree, heaps in self._needs.get(session, {}).items():
            if every:
                heaps.clear()
                due += tree.parked
            for limit, heap in heaps.items():
                due += _affordable(heap, limit.attainable)
        return sorted(set(due), key=_ticket) if due else due


def _affordable(heap: list[_Need], room: int) -> Iterator[Request]:
    """Only as many as fit together: the rest would queue behind them just to be parked again."""
    while heap and heap[0].amount <= room:
        need = heappop(heap)
        if need.request.run.tree.parked.get(need.request) is need.blocking:
            yield need.request
            if len(need.blocking) == 1:  # else another limit may keep it from taking any
                room -= max(0, need.amount)


def raises(tree: TreeBudget, more: Mapping[Unit, int], now_ms: int) -> dict[Limit, int]:
    amounts: dict[Limit, int] = {}
    for request in sorted(tree.parked, key=_ticket):
        for limit in tree.parked[request]:
            if limit not in amounts:
                amount = more.get(UNITS[limit.name], limit.base or 0)
                # Another tree's card may have raised it since this one was drawn.
                amount = max(0, tree.shown[limit] + amount - limit.most)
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
