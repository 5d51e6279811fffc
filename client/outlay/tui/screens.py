"""What opens over the chat: a list to pick from, and one helper's conversation."""

import asyncio
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from outlay import OutlayError
from outlay.display import text
from outlay.display.drawing import run_lines
from outlay.tui import blocks
from outlay.tui.blocks import Block
from outlay.tui.chat import Chat
from outlay.tui.pane import Pane
from outlay.tui.prompt import Prompt
from outlay_protocol.commands import ExportSession, SendMessage, Stop
from outlay_protocol.status import RunStatus

LOOK_EVERY_S = 0.25


class Picker(ModalScreen[int | None]):
    """Its result is the number of the row that was picked."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, title: str, rows: list[list[str]], current: int = 0) -> None:
        super().__init__()
        table = text.table([list(map(text.one_line, row)) for row in rows])
        self._list = OptionList(*map(Text, table.split("\n")))
        self._list.border_title = title
        self._list.border_subtitle = "Enter picks · Esc closes"
        self._list.highlighted = current

    def compose(self) -> ComposeResult:
        yield self._list

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class HelperScreen(ModalScreen[None]):
    AUTO_FOCUS = "#prompt"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("ctrl+x", "stop", priority=True),
    ]

    def __init__(self, chat: Chat, run: RunStatus) -> None:
        super().__init__()
        self._chat = chat
        self._run = run
        self._head = Static(id="head")
        self._pane = Pane()
        self._notice = Static(id="notice")
        self._prompt = Prompt("Message this helper")
        self._blocks: list[Block] = []

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = Content(text.one_line(f"{self._run.id} · {self._run.model}"))
            frame.border_subtitle = "Enter sends · Ctrl+X stops it · Esc closes"
            yield from (self._head, self._pane, self._notice, self._prompt)

    def on_mount(self) -> None:
        self._say("")
        self.run_worker(self._watch())

    async def _watch(self) -> None:
        """A helper's words are in no event, so they are read again whenever its row changes."""
        read = None
        while True:
            self._run = run = self._chat.run(self._run.id) or self._run
            if run != read:
                read = run
                self._head.update(run_lines([("", run)], self.app.size.width - 4)[0])
                try:
                    await self._read()
                except OutlayError as error:
                    self._say(error.message, "red")
            await asyncio.sleep(LOOK_EVERY_S)

    async def _read(self) -> None:
        export = await self._chat.call(ExportSession(session=self._chat.session, run=self._run.id))
        self._blocks += blocks.exported(export.conversations[0].messages[len(self._blocks) :])
        self._pane.show(self._blocks)

    def _say(self, words: str, style: str = "dim") -> None:
        self._notice.display = bool(words)
        self._notice.update(Text(text.inert(words), style))

    def on_prompt_sent(self, event: Prompt.Sent) -> None:
        event.stop()
        if event.words.strip():
            command = SendMessage(session=self._chat.session, text=event.words, run=self._run.id)
            self.app.run_worker(self._send(command, "Sent. It reads this at its next step."))

    def action_stop(self) -> None:
        command = Stop(session=self._chat.session, run=self._run.id)
        self.app.run_worker(self._send(command, "Stopped."))

    async def _send(self, command: SendMessage | Stop, done: str) -> None:
        try:
            await self._chat.call(command)
            self._say(done)
        except OutlayError as error:
            self._say(error.message, "red")
            if isinstance(command, SendMessage) and self.is_attached:
                self._prompt.give_back(command.text)
