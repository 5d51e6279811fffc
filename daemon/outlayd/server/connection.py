"""One client's connection.

Commands are answered in order, except `wait`, which others may pass. A client that does not read
holds up only its own connection.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from outlay_protocol.commands import Command, Wait
from outlay_protocol.framing import COMMAND_BYTES_MAX, Error, LineSplitter, ShuttingDown, line
from outlay_protocol.status import Status
from outlayd.runs.session import Session
from outlayd.runs.tree import Tree
from outlayd.server import dispatch
from outlayd.server.handlers import Handlers

if TYPE_CHECKING:
    from outlayd.server.daemon import Daemon

WAITS_MAX = 1000


class Connection:
    def __init__(self, daemon: "Daemon", stream: trio.SocketStream) -> None:
        self.daemon, self._stream = daemon, stream
        self._tied: set[Tree] = set()  # stopped if this connection is lost
        self._handlers = Handlers(self)
        self._unsent, self._sending = bytearray(), trio.Lock()
        self._following: dict[Session, trio.CancelScope] = {}
        self._to_follow: list[Callable[[], None]] = []
        self._waits = 0

    async def serve(self) -> None:
        await self._send(line(self.daemon.hello))
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._tell_of_shutdown)
            with suppress(trio.BrokenResourceError):
                await self._read()
            self._nursery.cancel_scope.cancel()
        if not self.daemon.stopping.is_set():
            for tree in self._tied:
                tree.stop(tree.root, reason="its client went away")

    def follow(self, session: Session, after: int, status: Callable[[], Status] | None) -> None:
        """Send a session's events, starting after the answer to the command in hand."""

        async def send_events() -> None:
            with scope:
                await session.feed.follow(after, status, self._send)

        self._unfollow(session)
        scope = self._following[session] = trio.CancelScope()
        self._to_follow.append(lambda: self._nursery.start_soon(send_events))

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

    def _unfollow(self, session: Session) -> None:
        if scope := self._following.pop(session, None):
            scope.cancel()

    async def _read(self) -> None:
        lines = LineSplitter(COMMAND_BYTES_MAX)
        async for data in self._stream:
            for text in lines.feed(bytes(data)):
                await self._take(text)

    async def _take(self, text: bytes | None) -> None:
        if text is None:
            too_long = f"a line may have at most {COMMAND_BYTES_MAX // 2**20} MiB"
            await self._send(line(Error(None, "line_too_long", too_long)))
        elif isinstance(command := dispatch.decode(text), Error):
            await self._send(line(command))
        elif not isinstance(command, Wait):
            await self._answer(command)
            while self._to_follow:
                self._to_follow.pop()()
            self._tied &= self.daemon.sessions.live_trees
        elif self._waits >= WAITS_MAX:
            too_many = f"a connection may have at most {WAITS_MAX} waits"
            await self._send(line(Error(command.id, "limit_reached", too_many)))
        else:
            self._waits += 1
            self._nursery.start_soon(self._answer, command)

    async def _answer(self, command: Command[Any]) -> None:
        await self._send(line(await self.daemon.dispatcher.answer(self._handlers, command)))
        self._waits -= isinstance(command, Wait)

    async def _tell_of_shutdown(self) -> None:
        await self.daemon.stopping.wait()
        if not self.daemon.restarting:  # its client is told that the work will go on
            self.untie(self._tied)
        await self._send(line(ShuttingDown(self.daemon.restarting)))

    async def _send(self, data: bytes) -> None:
        """If a `detach` cancels a sender in mid-line, the next one sends the rest."""
        self._unsent += data
        try:
            self._sending.acquire_nowait()  # a busy daemon's next turn may be milliseconds away
        except trio.WouldBlock:
            await self._sending.acquire()
        try:
            while self._unsent:
                sent = await self._stream.socket.send(self._unsent)
                del self._unsent[:sent]
        except OSError:
            self._unsent.clear()
            await trio.lowlevel.checkpoint()  # reading finds the connection lost
        finally:
            self._sending.release()
