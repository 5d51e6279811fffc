"""A scrolling view of blocks. It draws only those in sight, so a long session costs no more."""

from collections.abc import Sequence

from rich.text import Text
from textual import events
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from outlay.tui.blocks import Block, strips

WHEEL_LINES = 3
Place = tuple[int, int]  # a block, and a line in it


class Pane(Widget):
    class ReachedTop(Message):
        """`shows_top` became true. It may be false again by the time that this is handled."""

    def __init__(self) -> None:
        super().__init__()
        self.shows_top = False  # whether the first block is in sight
        self._blocks: Sequence[Block] = ()
        self._prepended = 0
        self._top: Place | None = None  # None follows the end
        self._unfolded = False
        self._visible: list[Strip] = []

    def show(self, blocks: Sequence[Block], prepended: int = 0) -> None:
        """`prepended` counts the blocks ever put in front, so that what is being read stays put."""
        if self._top:
            at = self._top[0] + prepended - self._prepended
            self._top = (at, self._top[1]) if 0 <= at < len(blocks) else None
        self._blocks = blocks
        self._prepended = prepended
        self._lay_out()

    def to_end(self) -> None:
        self._top = None
        self._lay_out()

    def page(self, pages: int) -> None:
        self._move(pages * max(1, self.size.height - 2))

    def toggle_folds(self) -> None:
        self._unfolded = not self._unfolded
        self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._move(-WHEEL_LINES)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._move(WHEEL_LINES)

    def _move(self, lines: int) -> None:
        self._top = self._moved(self._top or self._last_page(), lines)
        self._lay_out()

    def _lines(self, at: int) -> list[Strip]:
        block = self._blocks[at]
        lines = block.lines(self.app.console, max(8, self.size.width), self._unfolded)
        joined = at == 0 or (block.tight and self._blocks[at - 1].tight)
        return lines if joined else [Strip([]), *lines]

    def _moved(self, place: Place, lines: int) -> Place:
        at = place[0]
        line = place[1] + lines
        while line < 0 < at:
            at -= 1
            line += len(self._lines(at))
        while at < len(self._blocks) and line >= (height := len(self._lines(at))):
            at = at + 1
            line = line - height
        return at, max(0, line)

    def _last_page(self) -> Place:
        return self._moved((len(self._blocks), 0), -self.size.height)

    def _lay_out(self) -> None:
        width, height = self.size
        if not height:
            return
        last = self._last_page()
        if self._top and self._top >= last:
            self._top = None
        at, line = self._moved(self._top or last, 0)
        if at == 0 and not self.shows_top:
            self.post_message(self.ReachedTop())
        self.shows_top = at == 0
        visible: list[Strip] = []
        while at < len(self._blocks) and len(visible) < height:
            visible += self._lines(at)[line : line + height - len(visible)]
            at = at + 1
            line = 0
        if self._top:
            below = Text("↓ more below (PgDn)", "blue", justify="right")
            visible[-1:] = strips(self.app.console, below, width)[:1]
        if visible != self._visible:
            self._visible = visible
            self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        style = self.rich_style
        line = self._visible[y] if y < len(self._visible) else Strip([])
        line = line.apply_style(style).adjust_cell_length(width, style)
        if span := self.text_selection and self.text_selection.get_span(y):
            start, end = (width if at < 0 else line.index_to_cell_position(at) for at in span)
            chosen = line.crop(start, end).text
            marked = Text(chosen).render(self.app.console)
            selected = self.screen.get_component_rich_style("screen--selection")
            middle = Strip(marked).apply_style(selected)
            line = Strip.join([line.crop(0, start), middle, line.crop(end, width)])
        return line.apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(line.text.rstrip() for line in self._visible)), "\n"
