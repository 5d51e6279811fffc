"""The pieces of a conversation. Each is drawn when it is first seen, and kept for that width."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from outlay.display import drawing, text, tree
from outlay.tui.markdown import markdown, settled
from outlay_protocol.events import ToolEnded
from outlay_protocol.status import Message, RunState

TITLES_SHOWN = 4


class Fold(NamedTuple):
    """How many lines stay in sight at each end of a folded block."""

    first: int
    last: int = 0


LONG_FOLD = Fold(24)
RESULT_FOLD = Fold(6)
OUTPUT_FOLD = Fold(1, last=6)


class Block:
    """Blocks are a line apart, unless both are `tight`. With no `fold` it is always whole."""

    def __init__(
        self, draw: Callable[[], RenderableType], *, tight: bool = False, fold: Fold | None = None
    ) -> None:
        self.tight = tight
        self.fold = fold
        self.redraw(draw)

    def redraw(self, draw: Callable[[], RenderableType]) -> None:
        self._draw = draw
        self._width = 0
        self._lines: list[Strip] = []

    def lines(self, console: Console, width: int, unfolded: bool) -> list[Strip]:
        if width != self._width:
            self._width = width
            self._lines = strips(console, self._draw(), width)
        lines = self._lines
        fold = self.fold
        if unfolded or fold is None or (hidden := len(lines) - sum(fold)) <= 1:
            return lines
        more = strips(console, Text(f"  … {hidden:,} more lines (Ctrl+O)", "dim"), width)
        return lines[: fold.first] + more + lines[fold.first + hidden :]


class Speech(Block):
    """A reply as it streams. Only its last Markdown block is drawn again."""

    def __init__(self) -> None:
        self.tight = False
        self.text = ""
        self._parts: list[Block] = []
        self._settled = 0
        self._tail = reply("")
        self._drawn = 0

    def lines(self, console: Console, width: int, unfolded: bool) -> list[Strip]:
        if self._drawn != len(self.text):
            self._drawn = len(self.text)
            rest = self.text[self._settled :]
            if cut := settled(rest):
                self._parts.append(reply(rest[:cut]))
                self._settled += cut
            self._tail = reply(rest[cut:])
        lines: list[Strip] = []
        for part in (*self._parts, self._tail):
            lines += [Strip([]), *part.lines(console, width, unfolded)]
        return lines[1:]


def strips(console: Console, drawn: RenderableType, width: int) -> list[Strip]:
    options = console.options.update(width=width, height=None, highlight=False, markup=False)
    lines = [Strip(line) for line in console.render_lines(drawn, options, pad=False)]
    filled = [at for at, line in enumerate(lines) if line.text.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _marked(mark: Text, body: RenderableType) -> Table:
    grid = Table.grid(expand=True)
    grid.add_column(width=2)
    grid.add_column(ratio=1, overflow="fold")
    grid.add_row(mark, body)
    return grid


def _indented(body: RenderableType) -> Padding:
    return Padding(body, (0, 0, 0, 2))


def shown(drawn: RenderableType) -> Block:
    return Block(lambda: _indented(drawn))


def remark(words: str, style: str = "dim") -> Block:
    return Block(lambda: _indented(Text(text.inert(words), style)), tight=True)


def prompt(words: str) -> Block:
    return Block(
        lambda: _marked(Text("❯", "bold blue"), Text(text.inert(words), "bold")),  # noqa: RUF001
        fold=LONG_FOLD,
    )


def reply(words: str) -> Block:
    return Block(lambda: _indented(markdown(words)))


def step(state: RunState | None, name: str, summary: str, ended: ToolEnded | None = None) -> Table:
    """A tool call, with its output, error or diff. An export does not tell a call's `state`."""
    head = Text.assemble(text.one_line(name), " ", (text.one_line(summary), "dim"))
    head.no_wrap = True
    head.overflow = "ellipsis"
    parts = [head]
    if ended and ended.output:
        parts.append(Text(text.inert(ended.output).rstrip(), "red" if ended.error else "dim"))
    elif ended and ended.error:
        parts.append(Text(text.one_line(ended.error), "red"))
    if ended and ended.diff:
        parts.append(drawing.diff(ended.diff))
    mark = Text(tree.MARKS[state], drawing.STATE_STYLES[state]) if state else Text("→", "dim")
    return _marked(mark, Group(*parts))


def helpers(titles: list[str]) -> Table:
    more = f" and {len(titles) - TITLES_SHOWN:,} more" if len(titles) > TITLES_SHOWN else ""
    names = text.one_line(" · ".join(titles[:TITLES_SHOWN])) + more
    words = Text.assemble(text.counted(len(titles), "helper"), " ", (names, "dim"))
    return _marked(Text("◆", "blue"), words)


def exported(messages: Iterable[Message]) -> list[Block]:
    return [_message(message) for message in messages]


def _message(message: Message) -> Block:
    match message.role:
        case "user":
            return prompt(message.text)
        case "tool_call":
            return Block(lambda: step(None, message.tool or "", message.text), tight=True)
        case "tool_result":
            return Block(
                lambda: _indented(Text(text.inert(message.text), "dim")),
                tight=True,
                fold=RESULT_FOLD,
            )
    return reply(message.text)
