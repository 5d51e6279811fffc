"""The live tree. At rest it shows the runs most worth a row; in focus, it scrolls them all."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget

from outlay.display import drawing, text, tree
from outlay.tui.keys import in_order
from outlay_protocol.status import RunStatus

WHEEL_ROWS = 3


class RunTree(Widget, can_focus=True):
    ALLOW_SELECT = False
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = in_order(
        {
            "up": "move(-1)",
            "down": "move(1)",
            "pageup": "page(-1)",
            "pagedown": "page(1)",
            "home": "move(-1000000)",
            "end": "move(1000000)",
            "enter": "open",
            "ctrl+x,delete": "stop",
            "tab": "app.prompt",
        }
    )

    class Chosen(Message):
        def __init__(self, run: RunStatus, *, stop: bool = False) -> None:
            super().__init__()
            self.run = run
            self.stop_it = stop

    def __init__(self) -> None:
        super().__init__()
        self._runs: list[RunStatus] = []
        self._rows: list[tuple[str, RunStatus]] = []
        self._visible: list[tuple[str, RunStatus]] = []
        self._cursor = self._top = 0

    def show(self, runs: list[RunStatus]) -> None:
        if runs is self._runs:
            return
        chosen = self._rows[self._cursor][1].id if self._rows else None
        grew = len(runs) != len(self._runs)
        self._runs = runs
        self._rows = list(tree.outline(runs))
        self._cursor = next((at for at, row in enumerate(self._rows) if row[1].id == chosen), 0)
        live = sum(run.state in ("running", "waiting") for run in runs[1:])
        helpers = text.counted(max(0, len(runs) - 1), "helper")
        self.border_title = f"{helpers}, {live:,} live" if live else helpers
        self.refresh(layout=grew)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return max(1, len(self._rows))

    def render(self) -> Text:
        width, height = self.size
        rest = ""
        if self.has_focus:
            self._top = max(0, min(self._top, self._cursor), self._cursor - height + 1)
            self._visible = self._rows[self._top : self._top + height]
        else:
            shown, rest = tree.fitting(self._runs, height)
            self._visible = list(tree.outline(shown))
        lines = drawing.run_lines(self._visible, width)
        if self.has_focus and lines:
            lines[self._cursor - self._top].stylize("bold on #303a52")
        return Text("\n", no_wrap=True).join([*lines, *([Text(rest, "dim")] if rest else [])])

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(len(self._rows) - 1, self._cursor + rows))
        self.refresh()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.size.height)

    def action_open(self) -> None:
        if self._rows:
            self.post_message(self.Chosen(self._rows[self._cursor][1]))

    def action_stop(self) -> None:
        if self._rows:
            self.post_message(self.Chosen(self._rows[self._cursor][1], stop=True))

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if place is not None and place.y < len(self._visible):
            self.post_message(self.Chosen(self._visible[place.y][1]))
        else:
            self.focus()

    def on_mouse_scroll_up(self) -> None:
        self.focus().action_move(-WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.focus().action_move(WHEEL_ROWS)
