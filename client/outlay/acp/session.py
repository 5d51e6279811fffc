"""One session in the editor: a task that follows its events, and the turns that wait on them.

Events are passed on between turns too, so the editor sees what other clients do. A turn is over
when its tree ends, or when the session comes to rest at a pause.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import trio

from outlay import AsyncClient, AsyncEvents, NotFound, OutlayError
from outlay.acp.approvals import Approvals
from outlay.acp.rpc import Json, Peer
from outlay.acp.updates import Updates
from outlay.display import cards
from outlay_protocol import events
from outlay_protocol.commands import Attach, Command, StartRun, Stop, Wait
from outlay_protocol.status import Pause, Status


@dataclass(eq=False)
class Turn:
    interrupt: trio.CancelScope
    root: str | None = None
    past_pause: str | None = None  # a status that was on its way may still show this one
    failure: OutlayError | None = None
    over: trio.Event = field(default_factory=trio.Event)


class Session:
    def __init__(
        self, peer: Peer, client: AsyncClient, nursery: trio.Nursery, status: Status
    ) -> None:
        self.id = status.session
        self.client = client
        self._peer = peer
        self._nursery = nursery
        self.updates = Updates(status.directory, self.send)
        self.card: str | None = None  # the last pause that the person was shown
        self.unsaid: list[str] = []  # for the next turn, as an editor may show nothing before one
        self._approvals = Approvals(peer, client, nursery, self.updates, self.cancel)
        self._status = status
        self._turns: set[Turn] = set()
        self._following: trio.CancelScope | None = None
        self._seq = 0
        self._ended: set[str] = set()  # the roots whose end has been passed on
        self._muted = False
        # Held from a command until its turn knows its tree, which may end before the answer comes.
        self._hearing = trio.Lock()

    def send(self, update: Json) -> None:
        if not self._muted:
            self._peer.notify("session/update", {"sessionId": self.id, "update": update})

    async def catch_up(self, *, muted: bool = False) -> None:
        """Pass on what has happened so far, and go on following."""
        async with self._hearing:
            if self._following is None:
                await self._nursery.start(self._follow, muted)

    @contextmanager
    def turn(self, interrupt: trio.CancelScope) -> Iterator[Turn]:
        self._turns.add(turn := Turn(interrupt))
        try:
            yield turn
        finally:
            self._turns.remove(turn)

    async def see_through(
        self, turn: Turn, command: Command[Status], past_pause: str | None = None
    ) -> None:
        """Send a command, and wait for the end or the next pause of the tree that it names."""
        async with self._hearing:
            if turn.failure:
                raise turn.failure
            status = await self.client.call(command)
            turn.root = status.run
            turn.past_pause = past_pause
            if isinstance(command, StartRun):
                self.updates.own_roots.add(status.run)
            self._approvals.ask_again(self._status)
            if status.run in self._ended:
                return
            if status.run == self._status.run:
                self._see(self._status)  # its next pause may have been heard already
        with turn.interrupt:
            await turn.over.wait()
        if turn.interrupt.cancel_called:
            with suppress(NotFound):
                await self.client.call(Stop(session=self.id, run=turn.root))
            await turn.over.wait()
        elif turn.failure:
            raise turn.failure

    def show_card(self, pause: Pause) -> None:
        self.card = pause.id
        self.updates.card(pause)

    def cancel(self) -> None:
        for turn in self._turns:
            turn.interrupt.cancel()

    async def leave(self) -> None:
        async with self._hearing:
            self._stop_following(OutlayError("closed", f"{self.id} was closed or loaded again"))

    async def _follow(self, muted: bool, task_status: trio.TaskStatus[None]) -> None:
        async with self.client.follow(Attach(session=self.id, after=self._seq)) as stream:
            self._muted = muted
            try:
                # The first status comes after all that is stored.
                while not isinstance(event := await anext(stream), events.StatusUpdate):
                    await self._hear(event, stream)
            finally:
                self._muted = False
            self._see(event.status)
            with trio.CancelScope() as self._following:
                task_status.started()
                try:
                    async for event in stream:
                        async with self._hearing:
                            await self._hear(event, stream)
                            if isinstance(event, events.TreeEnded):
                                await self._conclude(event.run)
                except OutlayError as error:
                    self._stop_following(error)

    def _stop_following(self, why: OutlayError) -> None:
        if self._following:
            self._following.cancel()
        self._following = None
        self._approvals.withdraw()
        for turn in self._turns:
            turn.failure = turn.failure if turn.over.is_set() else why
            turn.over.set()

    async def _hear(self, event: events.Event, stream: AsyncEvents) -> None:
        self._seq = stream.seq
        if isinstance(event, events.StatusUpdate):
            self._see(event.status)
        elif isinstance(event, events.TreeEnded):
            self._ended.add(event.run)
        self.updates.hear(event)
        await self._peer.keep_pace()

    def _see(self, status: Status) -> None:
        self._status = status
        self.updates.see(status)
        self._approvals.see(status)
        if status.state == "paused" and status.pause and not status.approvals:
            if status.pause.id != self.card:
                self.show_card(status.pause)
            for turn in self._turns:
                if turn.root and turn.past_pause != status.pause.id:
                    turn.over.set()

    async def _conclude(self, root: str) -> None:
        """Its last status is fetched: the stream's comes late, and may be the next tree's."""
        status = await self.client.call(Wait(session=self.id, run=root))
        self._see(status)
        if status.partial:
            self.updates.say(cards.work(status))
        for turn in self._turns:
            if turn.root == root:
                if status.state == "failed":
                    turn.failure = OutlayError(status.error_code or "failed", status.error or "")
                turn.over.set()
