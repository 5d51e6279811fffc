"""Group commit.

Writes made between two checkpoints commit together or not at all. Statements run on the event
loop, where they only touch memory; the commit, which waits for the disk, runs in a thread. A
batch that cannot be stored is tried again, and whoever waits for it keeps waiting.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import apsw
import structlog
import trio

Statement = tuple[str, tuple[Any, ...]]

LINGER_S = 0.02  # a write that nobody waits for waits for company, up to twice this long
RETRY_S = 1.0
WOKEN_AT_ONCE = 2  # the loop serves no client until all the tasks that are awake have had a turn


class _Batch:
    __slots__ = ("callbacks", "deferred", "done", "erases", "number", "statements", "urgent")

    def __init__(self, number: int) -> None:
        self.number = number
        self.statements: list[Statement] = []
        self.deferred: dict[Hashable, Callable[[], Statement]] = {}
        self.callbacks: dict[Hashable, Callable[[], None]] = {}
        self.urgent = self.erases = False
        self.done = trio.lowlevel.ParkingLot()

    def __bool__(self) -> bool:
        return bool(self.statements or self.deferred or self.callbacks)


class Writer:
    def __init__(self, database: apsw.Connection) -> None:
        self.trouble: str | None = None  # why the last commit failed
        self._database = database
        self._fatal: Exception | None = None
        self._batch = _Batch(0)
        self._committing: _Batch | None = None
        self._idle = trio.lowlevel.ParkingLot()
        self._impatient: set[trio.CancelScope] = set()
        self._wanted = trio.lowlevel.ParkingLot()

    def write(self, sql: str, *values: Any) -> None:
        self._open_batch().statements.append((sql, values))

    def write_latest(self, key: Hashable, statement: Callable[[], Statement]) -> None:
        """Write once for the batch, as things stand when it closes."""
        self._open_batch().deferred[key] = statement

    def after_commit(self, callback: Callable[[], None], key: Hashable = None) -> None:
        """Of those with one key, only the last is called."""
        self._open_batch().callbacks[key or callback] = callback

    def empty_log(self) -> None:
        """After this batch, as the write-ahead log still holds what it deletes."""
        self._open_batch().erases = True

    async def commit(self) -> None:
        """Returns when all that was written before the call is on disk."""
        if self._batch:
            self._hurry()
            await self._batch.done.park()
        elif self._committing is not None:
            await self._committing.done.park()

    async def commit_unless_stuck(self) -> bool:
        """False if the next attempt fails. A client would sooner hear of that than wait."""
        with trio.CancelScope() as scope:
            self._impatient.add(scope)
            try:
                await self.commit()
            finally:
                self._impatient.remove(scope)
        return not scope.cancelled_caught

    def give_up(self, error: Exception) -> None:
        """Nothing more is written, and `run` raises the error."""
        self._fatal = error
        self._hurry()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._hurry_lingerers)
            while True:
                if not self._batch.urgent:
                    await self._wanted.park()
                await trio.lowlevel.checkpoint_if_cancelled()
                if self._fatal:
                    raise self._fatal
                await self._commit_batch()

    async def _hurry_lingerers(self) -> None:
        """One timer, as setting and cancelling one for each batch is a large part of a turn."""
        while True:
            if not self._batch:
                await self._idle.park()
            number = self._batch.number
            await trio.sleep(LINGER_S)
            if self._batch.number == number:
                self._hurry()

    def _hurry(self) -> None:
        self._batch.urgent = True
        if self._wanted:
            self._wanted.unpark()

    def _open_batch(self) -> _Batch:
        if self._idle:
            self._idle.unpark()
        return self._batch

    async def _commit_batch(self) -> None:
        batch = self._committing = self._batch
        self._batch = _Batch(batch.number + 1)
        batch.statements += [statement() for statement in batch.deferred.values()]
        while batch.statements and not await self._try(batch.statements):
            for scope in self._impatient:
                scope.cancel()
            await trio.sleep(RETRY_S)
        if batch.erases:
            with suppress(apsw.Error):  # then it is overwritten in the ordinary course
                await _in_thread(partial(self._database.pragma, "wal_checkpoint", "truncate"))
        self._committing = None
        for callback in batch.callbacks.values():
            callback()
        while batch.done:
            batch.done.unpark(count=WOKEN_AT_ONCE)
            if batch.done:
                await trio.lowlevel.checkpoint()

    async def _try(self, statements: list[Statement]) -> bool:
        execute = self._database.cursor().execute
        try:
            execute("begin immediate")
            for sql, values in statements:
                execute(sql, values)
            await _in_thread(partial(execute, "commit"))
        except (apsw.FullError, apsw.IOError, apsw.BusyError, apsw.CantOpenError) as error:
            with suppress(apsw.SQLError):  # SQLite may have rolled back by itself
                execute("rollback")
            if not self.trouble:
                structlog.get_logger().error("cannot commit", error=str(error))
            self.trouble = f"cannot write {self._database.filename}: {error}"
            return False
        self.trouble = None
        return True


async def _in_thread(work: Callable[[], object]) -> None:
    """It cannot be cancelled, and unlike `trio.to_thread` it never queues behind tools."""
    token = trio.lowlevel.current_trio_token()
    task = trio.lowlevel.current_task()
    wake = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    trio.lowlevel.start_thread_soon(work, wake)
    await trio.lowlevel.wait_task_rescheduled(lambda cancel: trio.lowlevel.Abort.FAILED)
