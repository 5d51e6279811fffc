"""What the daemon keeps for one connected client: what it follows, and what stops if it goes."""

from collections.abc import Awaitable, Callable, Iterable

import trio

from outlay_protocol.status import Status
from outlayd.agent.tree import Tree
from outlayd.sessions.session import Session


class Client:
    def __init__(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._send = send
        self._tied: set[Tree] = set()
        self._following: dict[Session, trio.CancelScope] = {}
        self._to_start: list[Callable[[], Awaitable[None]]] = []

    def follow(self, session: Session, after: int, status: Callable[[], Status] | None) -> None:
        """Send a session's events, starting after the answer to the command in hand."""

        async def send_events() -> None:
            with scope:
                await session.feed.follow(after, status, self._send)

        self._unfollow(session)
        scope = self._following[session] = trio.CancelScope()
        self._to_start.append(send_events)

    def leave(self, session: Session) -> None:
        self._unfollow(session)
        self.untie(session.trees)

    def tie(self, tree: Tree) -> None:
        self._tied.add(tree)
        tree.set_tied(True)

    def untie(self, trees: Iterable[Tree]) -> None:
        for tree in self._tied.intersection(trees):
            self._tied.remove(tree)
            tree.set_tied(False)

    def untie_all(self) -> None:
        self.untie(self._tied)

    def answered(self, nursery: trio.Nursery) -> None:
        """The answer to a command has been sent."""
        while self._to_start:
            nursery.start_soon(self._to_start.pop())
        self._tied = {tree for tree in self._tied if not tree.root.has_ended}

    def went_away(self) -> None:
        for tree in self._tied:
            tree.stop(tree.root, "its client went away")

    def _unfollow(self, session: Session) -> None:
        if scope := self._following.pop(session, None):
            scope.cancel()
