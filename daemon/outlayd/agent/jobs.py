"""A run's jobs: the helpers that it has started.

A job's id and the call that started it are stored with the helper. So after a restart every job is
known at once, and a live one goes on, before its parent has looked at its own last reply.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from outlayd.agent.records import CallKey


class Worker(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def has_ended(self) -> bool: ...


W = TypeVar("W", bound=Worker)


class Job(NamedTuple, Generic[W]):
    worker: W
    call: CallKey

    @property
    def id(self) -> int:
        return self.worker.id


class Jobs(Generic[W]):
    __slots__ = ("_by_call", "_tasks", "live_count", "unstarted")

    def __init__(self) -> None:
        self._by_call: dict[CallKey, Job[W]] = {}
        self._tasks: dict[int, trio.Event] = {}  # by job: set when its task has returned
        self.live_count = 0
        self.unstarted: Sequence[str] = ()  # while it asks for a helper: that call and the next

    def __len__(self) -> int:
        return len(self._by_call)

    @property
    def workers(self) -> Iterator[W]:
        """In the order in which they were started."""
        return (job.worker for job in self._by_call.values())

    def started_by(self, call: CallKey) -> Job[W] | None:
        return self._by_call.get(call)

    def started_within(self, call: CallKey) -> list[Job[W]]:
        """Those of a script."""
        return [job for key, job in self._by_call.items() if key[: len(call)] == call]

    def has_any_within(self, call: CallKey) -> bool:
        """A script runs alone, so only the latest job can be one of an unfinished script's."""
        return bool(self._by_call) and next(reversed(self._by_call))[: len(call)] == call

    def add(self, worker: W, call: CallKey) -> Job[W]:
        job = self._by_call[call] = Job(worker, call)
        if not worker.has_ended:
            self.live_count += 1
        return job

    def count_ending(self) -> None:
        self.live_count -= 1

    @contextmanager
    def about_to_start(self, arguments: Sequence[str]) -> Iterator[None]:
        """A pause card lists these among what remains."""
        self.unstarted = arguments
        try:
            yield
        finally:
            self.unstarted = ()

    def start(
        self, job: Job[W], work: Callable[[], Awaitable[None]], nursery: trio.Nursery
    ) -> None:
        returned = self._tasks[job.id] = trio.Event()

        async def task() -> None:
            try:
                await work()
            finally:
                del self._tasks[job.id]
                returned.set()

        nursery.start_soon(task)

    def resume(self, work: Callable[[W], Awaitable[None]], nursery: trio.Nursery) -> None:
        """Start the task of each stored job that is live."""
        for job in self._by_call.values():
            if not job.worker.has_ended:
                self.start(job, partial(work, job.worker), nursery)

    async def wait_for(self, job: Job[W]) -> None:
        """Until it has ended, and its last call or command is over too."""
        if job.id in self._tasks:
            await self._tasks[job.id].wait()
