"""Where undecided requests wait: in a limit's queue for money, or in line for a model slot."""

from bisect import bisect_left, insort
from collections import OrderedDict
from operator import attrgetter
from typing import TypeVar

from outlayd.budget.accounts import Limit
from outlayd.budget.members import TreeBudget
from outlayd.budget.requests import Lane, Request

K = TypeVar("K")

_ticket = attrgetter("ticket")


class LimitQueues:
    """First come, first served. A request is in one queue at most.

    Requests that use the same lanes can never pass each other, so they wait as a group, and only
    a group's first stands in a queue. When it turns to wait for another limit, the rest follow at
    no cost.
    """

    def __init__(self) -> None:
        self._queues: dict[Lane, list[Request]] = {}
        self._groups: dict[tuple[Lane, ...], list[Request]] = {}
        self._joined: dict[Request, tuple[Lane, ...]] = {}  # a spawn's lanes change with the pool
        self._standing: dict[Request, Lane] = {}

    def blocked_lane(self, request: Request) -> Lane | None:
        """A lane in which an earlier request is waiting."""
        if self._queues:
            for lane in request.lanes():
                queue = self._queues.get(lane)
                if queue and queue[0].ticket < request.ticket:
                    return lane
        return None

    def join(self, request: Request, lane: Lane) -> list[Request]:
        """Wait in this lane from now on. Returns the requests whose turn it now is."""
        if request not in self._joined:
            lanes = self._joined[request] = request.lanes()
            insort(self._groups.setdefault(lanes, []), request, key=_ticket)
        group = self._groups[self._joined[request]]
        if group[0] is not request or self._standing.get(request) == lane:
            return []
        # It either changes lanes, or takes over from the one that was first until it came.
        left = [self._step_out(member) for member in group[:2] if member in self._standing]
        self._stand(request, lane)
        return [head for head in self._heads(left) if head is not request]

    def leave(self, request: Request) -> list[Request]:
        """Returns the requests whose turn it now is."""
        lanes = self._joined.pop(request, None)
        if lanes is None:
            return []
        _delete(self._groups, lanes, request)
        if request not in self._standing:
            return []
        lane = self._step_out(request)
        if group := self._groups.get(lanes):
            self._stand(group[0], lane)
        return self._heads([lane])

    def heads(self, limit: Limit) -> list[Request]:
        return self._heads([(limit, True), (limit, False)]) if self._queues else []

    def _heads(self, lanes: list[Lane]) -> list[Request]:
        return [self._queues[lane][0] for lane in lanes if lane in self._queues]

    def _stand(self, request: Request, lane: Lane) -> None:
        self._standing[request] = lane
        insort(self._queues.setdefault(lane, []), request, key=_ticket)

    def _step_out(self, request: Request) -> Lane:
        lane = self._standing.pop(request)
        _delete(self._queues, lane, request)
        return lane


def _delete(lists: dict[K, list[Request]], key: K, request: Request) -> None:
    requests = lists[key]
    del requests[bisect_left(requests, request.ticket, key=_ticket)]
    if not requests:
        del lists[key]


class SlotLine:
    """Calls that fit and want only a slot. Trees take turns."""

    def __init__(self) -> None:
        self._trees: OrderedDict[TreeBudget, OrderedDict[Request, None]] = OrderedDict()

    def join(self, call: Request) -> None:
        self._trees.setdefault(call.run.tree, OrderedDict())[call] = None

    def leave(self, call: Request) -> None:
        calls = self._trees.get(call.run.tree)
        if calls is not None:
            calls.pop(call, None)
            if not calls:
                del self._trees[call.run.tree]

    def next(self) -> Request:
        tree, calls = next(iter(self._trees.items()))
        self._trees.move_to_end(tree)
        return next(iter(calls))

    def __contains__(self, call: Request) -> bool:
        return call in self._trees.get(call.run.tree, ())

    def __bool__(self) -> bool:
        return bool(self._trees)
