"""The open session, kept up to date from the daemon. It draws nothing."""

import asyncio
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from outlay import AsyncClient
from outlay.display import cards, limits
from outlay.tui.history import History
from outlay_protocol import commands, events
from outlay_protocol.status import RunStatus, Status

PAGE_EVENTS = 200
PAGE_EVENTS_MAX = 3200


@dataclass
class Job:
    """`budget` is set once on each new session, so that no prompt undoes a raise."""

    directory: str
    budget: dict[str, Any]
    template: commands.StartRun  # the settings of every prompt

    def new_session(self) -> commands.CreateSession:
        return commands.CreateSession(directory=self.directory, **self.budget)

    def start(self, session: str, prompt: str) -> commands.StartRun:
        return replace(self.template, session=session, prompt=prompt)


class Chat:
    def __init__(self, client: AsyncClient, job: Job, status: Status) -> None:
        self.client = client
        self.call = client.call
        self.job = job
        self.changed = asyncio.Event()
        self.default_model: str | None = None
        self.open(status)

    def open(self, status: Status) -> None:
        self.status = status
        self.history = History()
        self.closed: set[str] = set()  # questions that a status may still list
        self._seq: int | None = None
        self._page_events = PAGE_EVENTS
        self.changed.set()

    @property
    def status(self) -> Status:
        return self._status

    @status.setter
    def status(self, status: Status) -> None:
        limits.anticipate(status, self.job.template)
        self._status = status

    @property
    def session(self) -> str:
        return self.status.session

    @property
    def working(self) -> bool:
        return cards.is_live(self.status)

    @property
    def has_older(self) -> bool:
        """The first page is read by `follow`."""
        return self._seq is not None and self.history.unread > 0

    @property
    def model(self) -> str | None:
        """The one that the next prompt would use."""
        used = (run.model for run in self.status.runs[:1] if run.model != "script")
        return self.job.template.model or next(used, self.default_model)

    @property
    def questions(self) -> list[cards.Question]:
        return cards.questions(self.status, self.closed)

    def run(self, name: str) -> RunStatus | None:
        return next((run for run in self.status.runs if run.id == name), None)

    async def follow(self) -> None:
        """Until the daemon is stopped. Called again, it goes on from the last event it heard."""
        history = self.history
        attach = commands.Attach(session=self.session, after=self._seq)
        async with self.client.follow(attach) as stream:
            if self._seq is None:
                history.unread = stream.seq
                if stream.status.run:
                    history.roots.add(stream.status.run)
                if history.unread:
                    await self.load_older()
            while history is self.history:
                self.status = stream.status
                self._seq = stream.seq
                self.changed.set()
                history.hear(event := await anext(stream))
                match event:
                    case events.PauseClosed(question) | events.ApprovalClosed(question):
                        self.closed.add(question)

    async def load_older(self) -> None:
        """Pages grow, as a wide tree can fill many with events that are not shown."""
        history = self.history
        last = self.history.unread
        after = max(0, last - self._page_events)
        page = []
        self._page_events = min(2 * self._page_events, PAGE_EVENTS_MAX)
        # A live event follows the stored ones, and ends a page whose last is of an unknown type.
        async with self.client.follow(commands.Attach(session=self.session, after=after)) as stream:
            async for event in stream:
                if stream.seq > last or isinstance(event, events.StatusUpdate | events.TextDelta):
                    break
                page.append(event)
        history.prepend(page, after)
        self.changed.set()
