"""A script on the event loop. It has a process only while it is busy.

One that has waited a while gives its process up, and is replayed when there is news for it. The
longer a replay would take, the longer it waits first.
"""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING

import trio

from outlayd.scripts.journal import Ended, HostCall, Settled

if TYPE_CHECKING:
    from outlayd.scripts.interpreter import Interpreter

IDLE_S_MIN = 0.1
IDLE_S_MAX = 30
IDLE_PER_BUSY = 20
RUNNING_MAX = 32


@cache
def _threads() -> trio.CapacityLimiter:
    """Their own, so that endless loops cannot keep threads from tools and commits."""
    return trio.CapacityLimiter(RUNNING_MAX)


async def syntax_error(source: str) -> str | None:
    """It runs up to its first call, which is not carried out."""
    script = Script(source, "", [])
    async with script.running():
        _, ended = await script.advance()
    return ended.text if ended and ended.failed and ": SyntaxError: " in ended.text else None


class Script:
    def __init__(self, source: str, input: str, journal: Sequence[Settled]) -> None:
        self._source = source
        self._input = input
        self._journal = journal
        self._interpreter: Interpreter | None = None
        self._idle = trio.CancelScope()
        self._idle_from = float("inf")
        self._busy_s = 0.0
        self._reported = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[trio.Nursery]:
        """The nursery's tasks end with the block."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._rest_when_idle)
                yield nursery
                nursery.cancel_scope.cancel()
        finally:
            await self._give_up_process()

    async def advance(self) -> tuple[list[HostCall], Ended | None]:
        """The calls that are new, in order; and how it ended, if it has."""
        from outlayd.scripts.interpreter import Interpreter

        self._rest_at(float("inf"))
        if self._interpreter is None:
            self._interpreter = Interpreter(self._source, self._input, self._journal)
            self._busy_s = 0
        started = time.monotonic()
        calls, ended = await trio.to_thread.run_sync(
            self._interpreter.advance, abandon_on_cancel=True, limiter=_threads()
        )
        self._busy_s += time.monotonic() - started
        idle_s = min(max(IDLE_S_MIN, IDLE_PER_BUSY * self._busy_s), IDLE_S_MAX)
        self._rest_at(trio.current_time() + idle_s)
        calls = [call for call in calls if call.number >= self._reported]
        self._reported = calls[-1].number + 1 if calls else self._reported
        return calls, ended

    def _rest_at(self, when: float) -> None:
        self._idle_from = self._idle.deadline = when

    async def _rest_when_idle(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._idle_from) as self._idle:
                await trio.sleep_forever()
            if trio.current_time() >= self._idle_from:
                self._idle_from = float("inf")
                await self._give_up_process()

    async def _give_up_process(self) -> None:
        interpreter = self._interpreter
        self._interpreter = None
        if interpreter:
            interpreter.interrupt()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(interpreter.close)
