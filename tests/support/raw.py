"""A client that knows only lines."""

import json

import trio

from tests.support.world import DEADLINE_S


class Raw:
    def __init__(self, stream):
        self.stream, self._buffer, self.passed = stream, bytearray(), []

    @classmethod
    async def connect(cls, world):
        raw = cls(await trio.open_unix_socket(world.home.socket))
        raw.hello = await raw.read()
        return raw

    async def read(self):
        with trio.fail_after(DEADLINE_S):
            while (end := self._buffer.find(b"\n")) < 0:
                data = await self.stream.receive_some(2**20)
                assert data, "the daemon hung up"
                self._buffer += data
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return json.loads(line)

    async def ask(self, command):
        """Its answer. Lines before it go to `passed`."""
        data = command if isinstance(command, bytes) else json.dumps(command).encode()
        await self.stream.send_all(data + b"\n")
        while (line := await self.read())["type"] not in ("result", "error"):
            self.passed.append(line)
        return line
