"""The async client, for trio and asyncio."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import anyio

from outlay import gating
from outlay.core import BaseClient, Following, Stream
from outlay.sockets import connected_to
from outlay_protocol.commands import Attach, Command
from outlay_protocol.events import Event
from outlay_protocol.framing import Hello

R = TypeVar("R")


class _Socket:
    """anyio's own stream closes only with an await, which a cancelled call cannot make."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def receive(self) -> bytes:
        await anyio.wait_readable(self._socket)
        return self._socket.recv(2**18)

    def close(self) -> None:
        self._socket.close()


class _Wire:
    async def connect(self, path: Path) -> _Socket:
        return _Socket(connected_to(path, blocking=False))

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def offload(self, work: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(work)


class AsyncClient(BaseClient):
    """As `Client`. Any number of tasks may use one at once, and any call may be cancelled."""

    _wire = _Wire()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def call(self, command: Command[R]) -> R:
        return await self._core.call(command)

    async def hello(self) -> Hello:
        return await self._core.hello()

    async def supports(self, command: type[Command[Any]], field: str | None = None) -> bool:
        return gating.supports(await self.hello(), command, field)

    @asynccontextmanager
    async def follow(self, attach: Attach) -> AsyncIterator["AsyncEvents"]:
        stream = Stream(self._core, attach)
        try:
            await stream.open()
            yield AsyncEvents(stream)
        finally:
            stream.close()


class AsyncEvents(Following):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await self._stream.next()
