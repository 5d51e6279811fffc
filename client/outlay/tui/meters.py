"""The budget meter, and beside it the root's context: figures above, and a bar under each."""

from rich.text import Text
from textual.geometry import Size
from textual.widget import Widget

from outlay.display import drawing, meter, text
from outlay.display.meter import Gauge
from outlay_protocol.amounts import show
from outlay_protocol.status import Status

GAP = 2
BAR_CELLS_MIN = 8
BAR_CELLS_MAX = 30
Cell = tuple[Text, Gauge | None]


class Meters(Widget):
    ALLOW_SELECT = False

    def __init__(self, status: Status) -> None:
        super().__init__()
        self._status = status

    def show(self, status: Status) -> None:
        if status is not self._status:
            self._status = status
            self.refresh(layout=len(self._lines(self.size.width)) != self.size.height)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Text:
        return Text("\n", no_wrap=True).join(self._lines(self.size.width))

    async def on_click(self) -> None:
        await self.run_action("app.tree")

    def _lines(self, width: int) -> list[Text]:
        """What is held is always in the bars, and also in figures where there is room."""
        rows = _wrapped(_cells(self._status, held=True), width)
        if len(rows) > 1:
            rows = _wrapped(_cells(self._status, held=False), width)
        return [line for row in rows for line in _drawn(row, width)]


def _cells(status: Status, *, held: bool) -> list[Cell]:
    gauges = meter.gauges(status.budget)
    account = status.budget.session
    if status.runs:
        root = status.runs[0]
        gauges.append(Gauge("context", "tokens", root.context_used, root.context_limit))
    cells: list[Cell] = []
    for gauge in gauges:
        words = Text(str(gauge), "dim")
        words.stylize("not dim", 0, len(show(gauge.used, gauge.unit)))
        if held and gauge.held:
            words.append(f" +{show(gauge.held, gauge.unit)} held")
        cells.append((words, gauge))
    if account.used.usd is None:
        cells.insert(1, (Text(text.dollars(None), "dim"), None))
    if held and account.estimated.tokens:
        cells[0][0].append(f", {text.tokens(account.estimated.tokens)} estimated")
    return cells


def _least(cell: Cell) -> int:
    return max(BAR_CELLS_MIN, len(cell[0]))


def _wrapped(cells: list[Cell], width: int) -> list[list[Cell]]:
    rows: list[list[Cell]] = [[]]
    for cell in cells:
        if rows[-1] and sum(_least(one) + GAP for one in rows[-1]) + _least(cell) > width:
            rows.append([])
        rows[-1].append(cell)
    return rows


def _drawn(row: list[Cell], width: int) -> tuple[Text, Text]:
    """Cells are of one width where they can be, so that they stay put as figures change."""
    room = width - GAP * (len(row) - 1)
    widths = [_least(cell) for cell in row]
    while sum(widths) < room and min(widths) < BAR_CELLS_MAX:
        widths[widths.index(min(widths))] += 1
    figures = []
    bars = []
    for (words, gauge), cells in zip(row, widths, strict=True):
        figures.append(Text.assemble(words, " " * (cells - len(words))))
        bars.append(drawing.bar(gauge, cells) if gauge else Text(" " * cells))
    gap = Text(" " * GAP)
    return gap.join(figures), gap.join(bars)
