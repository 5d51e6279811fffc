"""Fan-out to clients.

A run only ever writes to the store and sets a flag. Each subscriber reads from the store at its own
pace, so it hears of nothing that is not on disk, and a slow one costs no memory and slows no one.
"""

from collections.abc import Awaitable, Callable

import msgspec
import trio
from msgspec import Raw

from outlay_protocol.events import Event, StatusUpdate, TextDelta
from outlay_protocol.framing import EventLine, line
from outlay_protocol.status import Status
from outlayd.store.store import Store

PAGE_EVENTS = 256
PAGE_BYTES = 2**18
STATUS_EVERY_S = 0.1
STATUS_S_PER_RUN = 0.0005  # a large tree's status is sent less often, at the same cost a second


class Feed:
    """One session's events."""

    def __init__(self, store: Store, session: int, name: str) -> None:
        self._store, self._session, self._name = store, session, name
        self.seq = store.last_seq(session)
        self.version = 0  # rises whenever the session's status may have changed
        self._watchers = trio.lowlevel.ParkingLot()
        self._speaker = ""
        self._speech: list[str] = []  # the reply that the root is now streaming

    def emit(self, event: Event) -> None:
        self.seq += 1
        self._store.append_event(self._session, self.seq, event)
        self._store.writer.after_commit(self.changed)

    def changed(self) -> None:
        self.version += 1
        if self._watchers:
            self._watchers.unpark_all()

    async def wait_for_change(self) -> None:
        await self._watchers.park()

    def start_speech(self, run: str) -> None:
        self._speaker, self._speech = run, []

    def speak(self, text: str) -> None:
        self._speech.append(text)
        self.changed()

    def end_speech(self) -> None:
        self._speech = []

    async def follow(
        self,
        after: int,
        status: Callable[[], Status] | None,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """Send each stored event after `after`, for ever; and, given `status`, the live ones."""
        speech, pieces_sent, offset = self._speech, 0, 0
        status_version, status_due = -1, 0.0
        while True:
            if after < self.seq and (page := self._page(after)):
                after += len(page)
                await send(b"".join(page))
                continue
            if status is None:
                await self.wait_for_change()
                continue
            if speech is not self._speech:
                speech, pieces_sent, offset = self._speech, 0, 0
            if pieces_sent < len(speech):
                text, pieces_sent = "".join(speech[pieces_sent:]), len(speech)
                delta, offset = TextDelta(self._speaker, offset, text), offset + len(text)
                await send(self._live(delta))
            elif status_version == self.version:
                await self.wait_for_change()
            elif trio.current_time() < status_due:
                with trio.move_on_at(status_due):
                    await self.wait_for_change()
            else:
                status_version, now = self.version, status()
                interval = max(STATUS_EVERY_S, len(now.runs) * STATUS_S_PER_RUN)
                status_due = trio.current_time() + interval
                await send(self._live(StatusUpdate(now)))

    def _page(self, after: int) -> list[bytes]:
        page, size = [], 0
        for seq, body in self._store.events(self._session, after, after + PAGE_EVENTS):
            page.append(line(EventLine(self._name, seq, Raw(body))))
            size += len(body)
            if size > PAGE_BYTES:
                break
        return page

    def _live(self, event: Event) -> bytes:
        return line(EventLine(self._name, None, Raw(msgspec.json.encode(event))))
