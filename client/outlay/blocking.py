"""The blocking client."""

import select
import socket
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from outlay import gating
from outlay.core import BaseClient, Following, Stream
from outlay.sockets import connected_to
from outlay_protocol.commands import Attach, Command
from outlay_protocol.events import Event
from outlay_protocol.framing import Hello

R = TypeVar("R")

SIGNAL_CHECK_S = 0.5


class _Socket:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    async def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    async def receive(self) -> bytes:
        # A signal that comes just before a blocking call is not handled until that call returns.
        while not self.is_readable(SIGNAL_CHECK_S):
            pass
        return self._socket.recv(2**18)

    def is_readable(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def close(self) -> None:
        self._socket.close()


class _Wire:
    async def connect(self, path: Path) -> _Socket:
        return _Socket(connected_to(path, blocking=True))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], None]) -> None:
        work()


class Client(BaseClient):
    """Starts the daemon if none runs, and carries on across its restarts. Not for several threads.

    `environment` supplies keys to the runs that it starts. It defaults to this process's.
    """

    _wire = _Wire()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, command: Command[R]) -> R:
        return _finish(self._core.call(command))

    def hello(self) -> Hello:
        return _finish(self._core.hello())

    def supports(self, command: type[Command[Any]], field: str | None = None) -> bool:
        return gating.supports(self.hello(), command, field)

    @contextmanager
    def follow(self, attach: Attach) -> Iterator["Events"]:
        stream = Stream(self._core, attach)
        try:
            _finish(stream.open())
            yield Events(stream)
        finally:
            stream.close()


class Events(Following):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return _finish(self._stream.next())

    def poll(self, timeout_s: float) -> Event | None:
        """The next event, or None if there is none in this time."""
        waiting = self._stream.waiting_on
        if isinstance(waiting, _Socket) and not waiting.is_readable(timeout_s):
            return None
        return _finish(self._stream.step())


def _finish(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: R = done.value
        return result
    raise AssertionError("a blocking wire never suspends")
