"""Time the chat as a person meets it: the installed command, in a terminal, with a daemon process.

Run it as `python -m tests.benchmarks.chat`. The model is simulated, and all is in a scratch folder.
"""

import fcntl
import os
import pty
import random
import re
import signal
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from tests.providers.support import refusing_address
from tests.support.provider import Provider, call, delegate, say, use
from tests.support.world import OUTLAY, World

MESSAGES = 5000
HELPERS = 500
KEYS = 100
ROWS, COLUMNS = 40, 150
REPLY = "## On {0}\n\nSome **words**, and `code`.\n\n```python\nx = 1\n```\n\n- one\n- end-of-{0}"


class Terminal:
    def __init__(self, stream):
        self._stream, self._seen = stream, b""
        self._more = trio.lowlevel.ParkingLot()

    async def read(self):
        async for data in self._stream:
            self._seen += data
            self._more.unpark_all()

    async def sees(self, pattern):
        with trio.fail_after(60):
            while not re.search(pattern.encode(), self._seen):
                await self._more.park()

    async def ms_until(self, keys, pattern):
        self._seen, began = b"", time.perf_counter()
        await self._stream.send_all(keys.encode())
        await self.sees(pattern)
        return (time.perf_counter() - began) * 1000


@asynccontextmanager
async def chat(world, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    process = subprocess.Popen(
        [OUTLAY, *arguments],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        cwd=world.work,
        env=world.environment | {"TERM": "xterm-256color", "LANG": "C.UTF-8"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    try:
        async with trio.lowlevel.FdStream(ours) as stream, trio.open_nursery() as nursery:
            terminal = Terminal(stream)
            nursery.start_soon(terminal.read)
            yield terminal
            nursery.cancel_scope.cancel()
    finally:
        process.kill()
        process.wait()
        os.close(theirs)


def report(what, times_ms):
    print(f"{what:52} median {statistics.median(times_ms):5.0f} ms, worst {max(times_ms):5.0f} ms")


async def opening_ms(world, status, last_words):
    async with chat(world, "--session", status.session) as terminal:
        return await terminal.ms_until("", last_words)


async def long_session(world):
    world.configure(model="context_tokens = 16_000")  # compaction keeps the session quick to make
    world.provider.script = lambda turn: say(REPLY.format(turn.task))
    short = await world.run("0")
    status = await world.run("0")
    for number in range(1, MESSAGES // 2):
        await world.run(str(number), session=status.session)
        world.provider.turns.clear()
    for what, session, last in (("2", short, 0), (f"{MESSAGES:,}", status, number)):
        times = [await opening_ms(world, session, f"end-of-{last}") for _ in range(7)]
        report(f"process start to the last of {what} messages", times)
    async with chat(world, "--session", status.session) as terminal:
        await terminal.sees(f"end-of-{number}")
        times = []
        for _ in range(KEYS):
            times.append(await terminal.ms_until("\x1b[5~", "end-of-"))
            await trio.sleep(0.03)
        report("a page up, through older history", times)


async def wide_tree(world):
    async def script(turn):
        if turn.task == "go":
            return delegate(*(f"part {number}" for number in range(HELPERS)))
        await trio.sleep(random.uniform(2, 8))
        return use(call("list_files", pattern=f"f{turn.step}.txt"))

    world.configure(f"parallel = {HELPERS}", model="max_output_tokens = 16_000")
    world.provider.script = script
    status = await world.begin(preset="unlimited", children=HELPERS)
    await world.until(status, lambda now: len(now.runs) > HELPERS)
    async with chat(world, "--session", status.session) as terminal:
        opened = await terminal.ms_until("", f"{HELPERS} live")
        report(f"process start to {HELPERS} live helpers", [opened])
        steps, began = len(world.provider.turns), time.perf_counter()
        report("a key to its echo", await each_key(terminal, "§", "§"))
        await terminal.ms_until("\x14", "Ctrl\\+X")
        report("an arrow to the tree's cursor", await each_key(terminal, "\x1b[B", "part"))
        rate = (len(world.provider.turns) - steps) / (time.perf_counter() - began)
        print(f"the helpers made {rate:.0f} calls a second meanwhile")


async def each_key(terminal, key, pattern):
    times = []
    for _ in range(KEYS):
        times.append(await terminal.ms_until(key, pattern))
        await trio.sleep(random.uniform(0.05, 0.15))
    return times


async def main():
    with tempfile.TemporaryDirectory(prefix="outlay-") as folder, refusing_address() as nowhere:
        async with trio.open_nursery() as nursery:
            world = World(Path(folder).resolve(), await Provider().start(nursery), nursery, nowhere)
            await world.outlay("daemon", "start")
            pid = (await world.client.hello()).pid
            try:
                await long_session(world)
                await wide_tree(world)
            finally:
                os.kill(pid, signal.SIGKILL)
                nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
