"""Where undecided requests wait: in a limit's queue for money, or in line for a model slot."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter

from outlayd.budget.accounts import Limit
from outlayd.budget.members import TreeBudget
from outlayd.budget.requests import Lane, Request

_ticket = attrgetter("ticket")


class LimitQueues:
    """First come, first served. A request is in one queue at most."""

    def __init__(self) -> None:
        self._queues: dict[Lane, list[Request]] = {}

    def blocked_lane(self, request: Request) -> Lane | None:
        """A lane in which an earlier request is waiting."""
        if self._queues:
            for lane in request.lanes():
                queue = self._queues.get(lane)
                if queue and queue[0].ticket < request.ticket:
                    return lane
        return None

    def join(self, request: Request, lane: Lane) -> None:
        request.lane = lane
        insort(self._queues.setdefault(lane, []), request, key=_ticket)

    def leave(self, request: Request) -> Request | None:
        """Returns the request whose turn it now is."""
        lane, request.lane = request.lane, None
        if lane is None:
            return None
        queue = self._queues[lane]
        place = bisect_left(queue, request.ticket, key=_ticket)
        del queue[place]
        if not queue:
            del self._queues[lane]
        return queue[0] if queue and place == 0 else None

    def heads(self, limit: Limit) -> Iterator[Request]:
        for earmarked in (True, False):
            if queue := self._queues.get((limit, earmarked)):
                yield queue[0]

    def __bool__(self) -> bool:
        return bool(self._queues)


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
