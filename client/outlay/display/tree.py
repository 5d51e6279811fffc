"""A tree of runs as rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from outlay.display import text
from outlay_protocol.status import RunState, RunStatus

MARKS: dict[RunState, str] = {
    "running": "●",
    "waiting": "○",
    "done": "✓",
    "failed": "✗",
    "stopped": "■",
}
_WAITS = {
    "helpers": "waits for helpers",
    "slot": "waits for a slot",
    "budget": "waits for budget",
    "pause": "paused",
    "queue": "queued",
    "approval": "needs approval",
    "retry": "retrying",
    "key": "needs a key",
    "client": "waits for its client",
    "sleep": "sleeping",
}


class Node(Protocol):
    id: str
    parent: str | None


N = TypeVar("N", bound=Node)


def outline(nodes: Sequence[N]) -> Iterator[tuple[str, N]]:
    """Each node under its parent, with the lines that join them."""
    children: dict[str | None, list[N]] = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)

    def below(parent: N, indent: str) -> Iterator[tuple[str, N]]:
        for child in children[parent.id]:
            last = child is children[parent.id][-1]
            yield indent + ("└ " if last else "├ "), child
            yield from below(child, indent + ("  " if last else "│ "))

    for root in children[None]:
        yield "", root
        yield from below(root, "")


def fitting(runs: list[RunStatus], rows_max: int) -> tuple[list[RunStatus], str]:
    """The runs most worth a row, each with its ancestors, and a line for the rest."""
    if len(runs) <= rows_max:
        return runs, ""
    by_id = {run.id: run for run in runs}
    rank = {"running": 0, "failed": 1, "waiting": 2}
    kept: set[str] = set()
    for run in sorted(runs, key=lambda run: rank.get(run.state, 3)):
        line = [run.id]
        while (parent := by_id[line[-1]].parent) and parent not in kept:
            line.append(parent)
        if len(kept.union(line)) < rows_max:
            kept.update(line)
    rest = Counter(run.state for run in runs if run.id not in kept)
    states = ", ".join(f"{count} {state}" for state, count in rest.items())
    return [run for run in runs if run.id in kept], f"and {rest.total()} more: {states}"


def doing(run: RunStatus) -> str:
    """What it does or waits for, or why it ended early."""
    if run.state == "running":
        return text.one_line(run.detail or "thinking")
    wait = _WAITS.get(run.waiting_for, run.waiting_for) if run.waiting_for else None
    return text.one_line(": ".join(filter(None, (wait, run.detail))))


def spend(run: RunStatus) -> str:
    if run.grant is None:
        return text.tokens(run.tokens)
    return f"budget {text.tokens(run.grant_used)}/{text.tokens(run.grant)}"


def lines(runs: list[RunStatus], rows_max: int) -> str:
    shown, rest = fitting(runs, rows_max)
    rows = [
        [run.id, f"{guides}{MARKS[run.state]} {text.one_line(run.title)}", spend(run), doing(run)]
        for guides, run in outline(shown)
    ]
    return "\n".join(filter(None, (text.table(rows), rest)))
