"""The tree, the meter, the cards and the receipt, drawn with rich. No text is read as markup."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from outlay.display import cards, meter, receipt, text, tree
from outlay.display.meter import Gauge
from outlay_protocol.status import Approval, Budget, Pause, Receipt, RunStatus

STATE_STYLES = {
    "running": "cyan",
    "waiting": "dim",
    "paused": "yellow",
    "done": "green",
    "failed": "red",
    "stopped": "dim",
}
TREE_CELLS_MAX = 120
_NEEDS_A_PERSON = ("pause", "approval", "key", "retry")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def bar(gauge: Gauge, width: int) -> Text:
    """Spent is solid, and held is shaded."""
    spent = round(gauge.share * width)
    held = min(width - spent, round(gauge.held / gauge.limit * width)) if gauge.limit else 0
    colour = "red" if gauge.share >= 0.9 else "yellow" if gauge.share >= 0.7 else "green"
    free = width - spent - held
    return Text.assemble(("█" * spent, colour), ("▒" * held, colour), ("·" * free, "dim"))


def meter_line(budget: Budget, width: int) -> Text:
    """The bar takes what room the figures leave."""
    money = [gauge for gauge in meter.gauges(budget) if gauge.unit in ("tokens", "usd")]
    fullest = max(money, key=lambda gauge: gauge.share)
    figures = meter.line(budget)
    return Text.assemble(bar(fullest, max(6, min(20, width - len(figures) - 1))), " ", figures)


def run_style(run: RunStatus) -> str:
    return "yellow" if run.waiting_for in _NEEDS_A_PERSON else STATE_STYLES[run.state]


def runs(statuses: list[RunStatus], rows_max: int, width: int) -> RenderableType:
    shown, rest = tree.fitting(statuses, rows_max)
    lines = run_lines(list(tree.outline(shown)), min(width, TREE_CELLS_MAX))
    return Group(*lines, *([Text(rest, "dim")] if rest else []))


def run_lines(rows: list[tuple[str, RunStatus]], width: int) -> list[Text]:
    """Some rows from anywhere in a tree, each as wide as `width`."""
    names = [
        Text.assemble(
            (guides, "dim"),
            (tree.MARKS[run.state], run_style(run)),
            f" {text.one_line(run.title)}",
        )
        for guides, run in rows
    ]
    name_width = min(max((name.cell_len for name in names), default=0), width // 2 - 2)
    for line, (_, run) in zip(names, rows, strict=True):
        spend = tree.spend(run)
        style = run_style(run)
        line.truncate(max(1, name_width), overflow="ellipsis", pad=True)
        if doing := tree.doing(run):
            line.append(f"  {doing}", style if style == "yellow" else "dim")
        line.truncate(max(1, width - len(spend) - 1), overflow="ellipsis", pad=True)
        line.append(f" {spend}")
    return names


def pause_body(pause: Pause) -> Table:
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(ratio=1)
    for heading, lines in cards.pause_sections(pause):
        cut = heading in ("Done", "Remains")
        grid.add_row(heading, Text("\n".join(lines), no_wrap=cut, overflow="ellipsis"))
    return grid


def keys(*choices: tuple[str, str]) -> Text:
    pairs = (Text.assemble((f" {key} ", "reverse bold"), f" {label}") for key, label in choices)
    return Text("  ").join(pairs)


def card(title: str, *parts: RenderableType) -> Panel:
    return Panel(Group(*parts), title=Text(title), title_align="left", border_style="yellow")


def diff(lines: str) -> Text:
    styled = (Text(line, _DIFF_STYLES.get(line[:1], "")) for line in text.inert(lines).splitlines())
    return Text("\n").join(styled)


def approval_body(approval: Approval) -> Text:
    """Whole, as a person must see all that they approve."""
    return (
        diff(approval.detail) if cards.is_a_write(approval) else Text(text.inert(approval.detail))
    )


def receipt_table(bill: Receipt) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="ellipsis")
    for justify in ("right", "right", "left", "left"):
        grid.add_column(justify=justify, no_wrap=True)
    for heading, spends in receipt.sections(bill):
        grid.add_row(heading, *receipt.HEADINGS, style="bold")
        for name, spend in spends:
            share = round(16 * spend.tokens / max(1, bill.total.tokens))
            label = Text(name, no_wrap=True, overflow="ellipsis")
            grid.add_row(label, *receipt.figures(spend), Text("█" * share or "▏", "cyan"))
        grid.add_row()
    return Group(grid, *map(Text, receipt.footer(bill)))
