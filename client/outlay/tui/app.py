"""The chat's screen and keys.

Events only change `Chat`. One loop draws it, and rests for longer than each drawing took, so keys
are heard however fast events come. Each call to the daemon is a worker's, never a handler's.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.widgets import Static

from outlay import AlreadyAnswered, OutlayError
from outlay.display import cards, drawing, text, tree
from outlay.tui import blocks, commands, markdown, theme
from outlay.tui.card import Card
from outlay.tui.chat import Chat
from outlay.tui.keys import in_order
from outlay.tui.meters import Meters
from outlay.tui.pane import Pane
from outlay.tui.prompt import Prompt
from outlay.tui.runs import RunTree
from outlay.tui.screens import HelperScreen, Picker
from outlay_protocol.commands import ListModels, Stop
from outlay_protocol.errors import Refusal
from outlay_protocol.status import Status

FRAME_S = 0.04
SECOND_ESCAPE_S = 2
WIDE_CELLS = 110
TALL_LINES = 36
WELCOME = "If a limit runs out, the work pauses and you are asked."


class _Declined(Exception):
    """The person closed a list without picking from it."""


class ChatApp(App[None]):
    CSS_PATH = "app.tcss"
    TITLE = "outlay"
    AUTO_FOCUS = "#prompt, OptionList"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE_CELLS, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (TALL_LINES, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = in_order(
        {
            "escape": "escape",
            "shift+tab": "card",
            "ctrl+t": "tree",
            "ctrl+c": "interrupt",
            "ctrl+o": "unfold",
            "pageup": "page(-1)",
            "pagedown": "page(1)",
        }
    )

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self.chat = chat
        self.register_theme(theme.app_theme())
        self.theme = "outlay"
        self.ansi_theme_dark = theme.ansi_theme()
        self.console.push_theme(markdown.STYLES)
        self._in_order = asyncio.Lock()
        self._following = self._loading = self._hinting = False
        self._stops_until = 0.0

    def compose(self) -> ComposeResult:
        self._top = Static(id="top")
        self._notice = Static(id="notice")
        self._pane = Pane()
        self._tree = RunTree()
        self._card = Card()
        self._prompt = Prompt("Ask, or / for commands", commands.COMMANDS)
        self._meters = Meters(self.chat.status)
        yield self._top
        yield Container(Container(self._pane, self._tree, id="body"), self._card, id="middle")
        yield from (self._notice, self._prompt, self._meters)

    def on_mount(self) -> None:
        self.say("")
        self._draw()
        self._follow()
        self.run_worker(self._keep_drawing())
        template = self.chat.job.template
        named = [name for name in (template.model, template.helper_model) if name]
        if named or not self.chat.model:
            self.run_worker(self.check_models(*named))

    def on_unmount(self) -> None:
        self.chat.client.close()

    def open(self, status: Status) -> None:
        self.chat.open(status)
        self._pane.to_end()
        self._follow()

    def add(self, block: blocks.Block) -> None:
        self.chat.history.add(block)
        self.chat.changed.set()

    def say(self, words: str, style: str = "dim") -> None:
        self._show_notice(Text(text.inert(words), style) if words else None)

    async def pick(self, title: str, rows: list[list[str]], current: str | None) -> int:
        """The index of the row that the person picks. Closing the list ends the command."""
        at = next((at for at, row in enumerate(rows) if row[0] == current), 0)
        picked = await self.push_screen_wait(Picker(title, rows, at))
        if picked is None:
            raise _Declined
        return picked

    def _show_notice(self, notice: RenderableType | None, *, hint: bool = False) -> None:
        self._notice.display = notice is not None
        self._hinting = hint
        self._notice.update(notice or "")

    def _attempt(
        self, work: Callable[[], Awaitable[object]], refused: Callable[[], None] | None = None
    ) -> None:
        async def attempt() -> None:
            try:
                await work()
            except (OutlayError, Refusal) as error:
                self.say(error.message, "red")
                if refused:
                    refused()
            except _Declined:
                pass

        self.run_worker(attempt())

    def _follow(self) -> None:
        async def follow() -> None:
            try:
                await self.chat.follow()
            except OutlayError as error:
                self._following = False
                self.say(f"{error.message}. Enter connects again.", "red")
                self.chat.changed.set()

        self._following = True
        self.run_worker(follow(), group="follow", exclusive=True)

    async def check_models(self, *names: str) -> None:
        """Finds the default, and warns of a provider that has no models, before a prompt is typed.

        With no model at all, the refusal tells how to get going. An unlisted name may be valid.
        """
        try:
            models = (await self.chat.call(ListModels())).models
        except OutlayError as error:
            self.add(blocks.remark(error.message, "yellow"))
            return
        self.chat.default_model = next((model.name for model in models if model.default), None)
        known = sorted({model.name.partition("/")[0] for model in models})
        for name in names:
            if (provider := name.partition("/")[0]) not in known:
                doubt = f"Outlay lists no model of {provider!r}, so {name} may be refused."
                self.add(blocks.remark(f"{doubt} It has models of {', '.join(known)}.", "yellow"))
        self.chat.changed.set()

    async def _keep_drawing(self) -> None:
        while await self.chat.changed.wait():
            self.chat.changed.clear()
            began = time.monotonic()
            self._draw()
            await asyncio.sleep(max(FRAME_S, 2 * (time.monotonic() - began)))

    def _draw(self) -> None:
        chat = self.chat
        status = self.chat.status
        if (heading := self._heading()) != self._top.content:
            self._top.update(heading, layout=False)
        self._card.show(chat.questions)
        self._tree.show(status.runs)
        crowded = self._card.display and self.size.height < TALL_LINES
        roomy = self.size.width >= WIDE_CELLS or (chat.working and not crowded)
        self._tree.display = self._tree.has_focus or (len(status.runs) > 1 and roomy)
        self._meters.show(status)
        welcome = [] if status.run else [blocks.remark(WELCOME)]
        self._pane.show(chat.history.blocks or welcome, chat.history.prepended)
        if self._pane.shows_top:
            self._load_older()
        if (keys := self._keys()) != self._prompt.border_subtitle:
            self._prompt.border_subtitle = keys

    def _heading(self) -> Text:
        status = self.chat.status
        state = cards.state(status)
        style = drawing.STATE_STYLES[status.state]
        if not self._following:
            state = "not connected"
            style = "red"
        elif status.run is None:
            state = "ready"
            style = "dim"
        elif status.state == "running":
            state = f"{state}: {tree.doing(status.runs[0])}"
        access = self.chat.job.template.access
        facts = (status.session, self.chat.model, status.budget.preset, access)
        about = text.one_line(" · ".join(filter(None, facts)))
        return Text.assemble(("outlay", "bold"), (f"  {about}  ", "dim"), (state, style))

    def _keys(self) -> str:
        if self._tree.has_focus:
            return "Enter opens and messages · Ctrl+X stops · Esc goes back"
        if self._card.has_focus_within:
            return ""
        if self.chat.working:
            return "Ctrl+T tree · Esc Esc stops · Ctrl+Q leaves it running"
        return "/help · Ctrl+Q quits"

    def on_descendant_focus(self) -> None:
        self.chat.changed.set()

    def on_resize(self) -> None:
        self.chat.changed.set()

    def on_text_area_changed(self) -> None:
        names = self._prompt.completions
        if names and not self._prompt.holds_refused:
            self._show_notice(commands.listing(commands.described(names)), hint=True)
        elif self._hinting:
            self.say("")

    def on_prompt_sent(self, event: Prompt.Sent) -> None:
        async def obey() -> None:
            async with self._in_order:
                await commands.obey(self, event.words)

        self.say("")
        self._pane.to_end()
        if not self._following:
            self._follow()
        if event.words.strip():
            self._attempt(obey, partial(self._prompt.give_back, event.words))

    def on_pane_reached_top(self) -> None:
        """The pane may lag behind the history, so the next drawing decides whether to read on."""
        self.chat.changed.set()

    def _load_older(self) -> None:
        async def load() -> None:
            try:
                await self.chat.load_older()
            finally:
                self._loading = False

        if self.chat.has_older and self._following and not self._loading:
            self._loading = True
            self._attempt(load)

    def on_card_answered(self, event: Card.Answered) -> None:
        async def answer() -> None:
            try:
                await self.chat.call(event.command)
            except AlreadyAnswered as error:
                self.say(error.message, "yellow")
            except OutlayError as error:
                self._card.complain(error.message)
                return
            self.chat.closed.add(event.question)
            self.chat.changed.set()
            if not self._following:
                self.say("")
                self._follow()

        self.run_worker(answer())

    def on_run_tree_chosen(self, event: RunTree.Chosen) -> None:
        if event.stop_it:
            stop = Stop(session=self.chat.session, run=event.run.id)
            self._attempt(partial(self.chat.call, stop))
        elif event.run.parent:
            self.push_screen(HelperScreen(self.chat, event.run))
        else:
            self.action_prompt()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("page", "unfold"):
            paged = action == "page" and not isinstance(self.focused, Prompt)
            return bool(self.screen.query(Pane)) and not paged
        return action not in ("card", "tree", "escape") or len(self.screen_stack) == 1

    def action_prompt(self) -> None:
        self.set_focus(self._prompt)

    def action_card(self) -> None:
        if self._card.has_focus_within:
            self._card.action_next(-1)
        else:
            self._card.enter()

    def action_tree(self) -> None:
        if self._tree.has_focus:
            self.action_prompt()
        elif self.chat.status.runs:
            self._tree.display = True
            self.set_focus(self._tree)

    def action_page(self, pages: int) -> None:
        self.screen.query_one(Pane).page(pages)

    def action_unfold(self) -> None:
        self.screen.query_one(Pane).toggle_folds()

    def action_escape(self) -> None:
        """Esc also closes things, so one too many must not cancel paid work."""
        now = time.monotonic()
        stops_until = self._stops_until
        self._stops_until = 0
        if self.focused is not self._prompt:
            self.action_prompt()
        elif not self.chat.working:
            self.say("")
        elif now < stops_until:
            self.say("")
            self._attempt(partial(commands.obey, self, "/stop"))
        else:
            self._stops_until = now + SECOND_ESCAPE_S
            self._show_notice(Text("Press Esc again to stop the work.", "yellow"), hint=True)
            self.set_timer(SECOND_ESCAPE_S, self.on_text_area_changed)

    def action_interrupt(self) -> None:
        """Copies what is selected; else clears what is typed; else quits."""
        prompt = self.focused if isinstance(self.focused, Prompt) else self._prompt
        if selected := self.screen.get_selected_text() or prompt.selected_text:
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif prompt.text:
            prompt.clear()
        else:
            self.exit()
