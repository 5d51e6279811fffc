"""Fan-out to clients.

A run only ever writes to the store and sets a flag. Each subscriber reads at its own pace, and only
what is on disk. One that keeps up is served from the latest few events. One that does not reads
from the store, so it costs no memory and slows no one.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from heapq import heappop, heappush

import msgspec
import trio
from msgspec import Raw

from outlay_protocol.events import Event, StatusUpdate, TextDelta
from outlay_protocol.framing import EventLine, line
from outlay_protocol.status import Status
from outlayd.store.store import Store

PAGE_EVENTS = 256
PAGE_BYTES = 2**18
LATEST_EVENTS = 32
STATUS_EVERY_S = 0.1
STATUS_S_PER_RUN = 0.0005


class Pace:
    """Statuses cost the same a second, however large the trees and however many are watched."""

    def __init__(self) -> None:
        self._due: list[float] = []  # a heap, with a time for each client that has just had one

    def next_due(self, status: Status) -> float:
        now = trio.current_time()
        while self._due and self._due[0] <= now:
            heappop(self._due)
        sharers = len(self._due) + 1
        due = now + max(STATUS_EVERY_S, len(status.runs) * STATUS_S_PER_RUN * sharers)
        heappush(self._due, due)
        return due


class Feed:
    """One session's events."""

    def __init__(self, store: Store, pace: Pace, session: int, name: str) -> None:
        self._store = store
        self._pace = pace
        self.session = session
        self.name = name
        self.seq = self.stored = store.last_seq(session)
        self._version = 0  # rises whenever the session's status may have changed
        self._latest: deque[tuple[int, bytes]] = deque(maxlen=LATEST_EVENTS)
        self._for_news = trio.lowlevel.ParkingLot()  # a stored event, or speech
        self._for_change = trio.lowlevel.ParkingLot()  # those, or a change of status
        self._for_waking = trio.lowlevel.ParkingLot()  # a tree has ended, or needs a person
        self._speaker = ""
        self._speech: list[str] = []  # the reply that the root is now streaming

    def emit(self, event: Event) -> None:
        self.seq += 1
        body = msgspec.json.encode(event)
        self._store.append_event(self.session, self.seq, body)
        if len(body) > PAGE_BYTES // LATEST_EVENTS:
            self._latest.clear()
        else:
            self._latest.append((self.seq, body))
        self._publish()

    def inherit(self, seq: int) -> None:
        """Count the events that a fork's session was given."""
        self.seq = seq
        self._publish()

    def changed(self) -> None:
        self._version += 1
        if self._for_change:
            self._for_change.unpark_all()

    def wake(self) -> None:
        """Tell each `wait`, queued prompt and question to look again at what it waits for."""
        self.changed()
        self._for_waking.unpark_all()

    async def until_woken(self) -> None:
        await self._for_waking.park()

    def start_speech(self, run: str) -> None:
        self._speaker = run
        self._speech = []

    def speak(self, text: str) -> None:
        self._speech.append(text)
        self._announce()

    def end_speech(self) -> None:
        self._speech = []

    async def follow(
        self,
        after: int,
        status: Callable[[], Status] | None,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """Send each stored event after `after`, for ever; and, given `status`, the live ones."""
        speech = self._speech
        pieces_sent = 0
        offset = 0
        status_version = -1
        status_due = 0.0
        while True:
            if after < self.stored and (page := self._page(after)):
                after += len(page)
                await send(b"".join(page))
                continue
            if status is None:
                await self._for_news.park()
                continue
            if speech is not self._speech:
                speech = self._speech
                pieces_sent = 0
                offset = 0
            if pieces_sent < len(speech):
                text = "".join(speech[pieces_sent:])
                pieces_sent = len(speech)
                delta = TextDelta(self._speaker, offset, text)
                offset = offset + len(text)
                await send(self._live(delta))
            elif status_version == self._version:
                await self._for_change.park()
            elif trio.current_time() < status_due:
                with trio.move_on_at(status_due):
                    await self._for_news.park()
            else:
                status_version = self._version
                now = status()
                status_due = self._pace.next_due(now)
                await send(self._live(StatusUpdate(now)))

    def _publish(self) -> None:
        self._store.writer.after_commit(partial(self._on_disk, self.seq), key=self)

    def _on_disk(self, seq: int) -> None:
        self.stored = seq
        self.changed()
        self._announce()

    def _announce(self) -> None:
        for lot in (self._for_news, self._for_change):
            if lot:
                lot.unpark_all()

    def _page(self, after: int) -> list[bytes]:
        rows: Iterable[tuple[int, bytes]]
        if self._latest and self._latest[0][0] <= after + 1:
            rows = (row for row in self._latest if after < row[0] <= self.stored)
        else:
            rows = self._store.events(self.session, after, after + PAGE_EVENTS)
        page = []
        size = 0
        for seq, body in rows:
            page.append(line(EventLine(self.name, seq, Raw(body))))
            size += len(body)
            if size > PAGE_BYTES:
                break
        return page

    def _live(self, event: Event) -> bytes:
        return line(EventLine(self.name, None, Raw(msgspec.json.encode(event))))
