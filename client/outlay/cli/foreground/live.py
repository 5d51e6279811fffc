"""A tree at a terminal: its words as they come, and below them its runs, meter and cards."""

import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from outlay import AlreadyAnswered, BadRequest, Client, Events
from outlay.cli.context import exit_code
from outlay.cli.foreground import keys
from outlay.cli.foreground.questions import CardPrompt
from outlay.display import cards, drawing, text
from outlay_protocol import events
from outlay_protocol.commands import Attach, GetStatus
from outlay_protocol.status import Status

FRAME_S = 0.04  # also how long a key may wait to be read
LEAVE = "d"


def watch(client: Client, session: str, root: str | None, banner: str = "") -> int:
    """Until that tree ends, or with no `root` until the session is idle, or the person leaves.

    A `banner` takes the place of the offer to leave.
    """
    console = Console(stderr=True, highlight=False)
    with (
        client.follow(Attach(session=session)) as stream,
        keys.unbuffered(),
        Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live,
    ):
        view = _View(client, console, root, banner)
        ended = view.follow(stream, live)
    if ended:
        view.conclude(ended)
    else:
        console.print(Text(f"Left it {stream.status.state}. `outlay attach {session}` comes back."))
    return exit_code(ended or stream.status)


class _View:
    """Finished lines are printed for good. Below them is a part that each frame draws again."""

    def __init__(self, client: Client, console: Console, root: str | None, banner: str) -> None:
        self._client = client
        self._console = console
        self._root = root
        self._banner = banner
        self._card = CardPrompt(console)
        self._streams_reply = sys.stdout.isatty()  # else the answer goes to the pipe, at the end
        self._reply = ""  # the reply that is streaming
        self._printed = 0  # how much of it is above the live part
        self._last_reply = ""
        self._noted: set[str] = set()

    def follow(self, stream: Events, live: Live) -> Status | None:
        """How the tree ended, or None if the person left."""
        status = None
        stale = True
        draw_at = 0.0
        while True:
            if event := stream.poll(FRAME_S):
                self._handle_event(event)
            if stream.status is not status:
                status = stream.status
                stale = True
                if ended := self._ending(status):
                    return ended
            typed = keys.pressed()
            if typed == LEAVE and not (self._card.typing or self._banner):
                return None
            self._answer(typed)
            stale = stale or bool(event or typed)
            if stale and time.monotonic() >= draw_at:
                live.update(self._draw(stream.status), refresh=True)
                stale = False
                draw_at = time.monotonic() + FRAME_S

    def _ending(self, status: Status) -> Status | None:
        """The stream's status is of the session's current tree, which may be another prompt's."""
        if any(one.id == self._root for one in status.queued):
            return None
        if self._root not in (None, status.run):
            status = self._client.call(GetStatus(session=status.session, run=self._root))
        return None if cards.is_live(status) else status

    def conclude(self, status: Status) -> None:
        self._end_reply()
        work = cards.work(status, whole=not self._streams_reply)
        if work and work != text.inert(self._last_reply):
            print(work, flush=True)
        console = self._console
        if len(status.runs) > 1:
            console.print(Text(), drawing.runs(status.runs, console.height // 2, console.width))
        for remark in cards.remarks(status):
            if remark not in self._noted:
                console.print(Text(remark, "red" if remark.startswith("Error") else "yellow"))
        style = drawing.STATE_STYLES["paused" if status.scaled_down else status.state]
        head = Text(f"{status.session} {cards.state(status)} ", style)
        console.print(
            Text.assemble(head, drawing.meter_line(status.budget, console.width - len(head)))
        )

    def _answer(self, typed: str) -> None:
        if command := self._card.take(typed):
            try:
                self._client.call(command)
                self._card.answered()
            except (AlreadyAnswered, BadRequest) as error:
                self._card.problem = error.message

    def _handle_event(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(_, offset, more) if self._streams_reply:
                if offset == 0:
                    self._end_reply()
                self._reply += more
                self._print_reply(self._reply.rfind("\n") + 1)
            case events.Replied(_, whole) if self._streams_reply:
                if not whole.startswith(self._reply[: self._printed]):
                    self._end_reply()
                self._reply = whole
                self._last_reply = whole
                self._end_reply()
            case events.ToolEnded(diff=str(diff)):
                self._console.print(drawing.diff(diff))
            case events.ScriptLogged(_, logged):
                self._console.print(Text(text.inert(logged), "dim"))
            case events.ApprovalClosed(_, outcome):
                self._console.print(Text(f"Approval answered: {outcome}", "dim"))
            case events.PauseClosed(_, outcome, raises):
                answered = f"Pause answered: {outcome} {cards.raises(raises)}"
                self._console.print(Text(answered.rstrip(), "dim"))
            case events.Noted(note):
                remark = text.inert(f"Note: {note}")
                self._noted.add(remark)
                self._console.print(Text(remark, "yellow"))

    def _print_reply(self, until: int) -> None:
        if until > self._printed:
            lines = self._reply[self._printed : until]
            self._printed = until
            self._console.print(Text(text.inert(lines).removesuffix("\n")), soft_wrap=True)

    def _end_reply(self) -> None:
        self._print_reply(len(self._reply))
        self._reply = ""
        self._printed = 0

    def _draw(self, status: Status) -> RenderableType:
        console = self._console
        unprinted = self._reply[self._printed :]
        card = self._card.draw(status)
        footer = Text(
            self._banner or f"{status.session} · press {LEAVE} to leave it running", "dim"
        )
        parts = [
            drawing.meter_line(status.budget, console.width),
            *([card] if card else []),
            footer,
        ]
        reply = Text(text.inert(unprinted[-console.width * (console.height // 3) :]))
        taken = len(console.render_lines(Group(reply, *parts)))
        rows = max(2, console.height - taken - 1)
        return Group(reply, drawing.runs(status.runs, rows, console.width), *parts)
