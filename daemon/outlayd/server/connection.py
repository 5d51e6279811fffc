"""One client's connection.

Commands are answered in order, except `wait`, which others may pass. A client that does not read
holds up only its own connection.
"""

from contextlib import suppress
from typing import Any

import trio

from outlay_protocol.commands import Command, Wait
from outlay_protocol.framing import (
    COMMAND_BYTES_MAX,
    Error,
    Hello,
    LineSplitter,
    ShuttingDown,
    line,
)
from outlayd.drain import Drain
from outlayd.server import dispatch
from outlayd.server.client import Client

WAITS_MAX = 1000


class Connection:
    def __init__(
        self, stream: trio.SocketStream, dispatcher: dispatch.Dispatcher, drain: Drain
    ) -> None:
        self._stream = stream
        self._dispatcher = dispatcher
        self._drain = drain
        self._client = Client(self._send)
        self._unsent = bytearray()
        self._sending = trio.Lock()
        self._waits = 0

    async def serve(self, hello: Hello) -> None:
        await self._send(line(hello))
        lines = LineSplitter(COMMAND_BYTES_MAX)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tell_of_shutdown)
            with suppress(trio.BrokenResourceError):
                async for data in self._stream:
                    for text in lines.feed(bytes(data)):
                        await self._handle_line(text, nursery)
            nursery.cancel_scope.cancel()
        if not self._drain.begun.is_set():
            self._client.went_away()

    async def _handle_line(self, text: bytes | None, nursery: trio.Nursery) -> None:
        """`text` is None for a line that is too long."""
        if text is None:
            too_long = f"a line may have at most {COMMAND_BYTES_MAX // 2**20} MiB"
            await self._send(line(Error(None, "line_too_long", too_long)))
        elif isinstance(command := dispatch.decode(text), Error):
            await self._send(line(command))
        elif not isinstance(command, Wait):
            await self._answer(command)
            self._client.answered(nursery)
        elif self._waits >= WAITS_MAX:
            too_many = f"a connection may have at most {WAITS_MAX} waits"
            await self._send(line(Error(command.id, "limit_reached", too_many)))
        else:
            self._waits += 1
            nursery.start_soon(self._answer_wait, command)

    async def _answer(self, command: Command[Any]) -> None:
        await self._send(line(await self._dispatcher.answer(command, self._client)))

    async def _answer_wait(self, command: Wait) -> None:
        await self._answer(command)
        self._waits -= 1

    async def _tell_of_shutdown(self) -> None:
        await self._drain.begun.wait()
        if not self._drain.is_restart:  # its client is told that the work will go on
            self._client.untie_all()
        await self._send(line(ShuttingDown(self._drain.is_restart)))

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
