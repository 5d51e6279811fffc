"""A run's budget as its model is told it."""

from typing import TYPE_CHECKING

import msgspec

from outlay_protocol.amounts import Unit, on_wire, show
from outlayd.budget.accounts import Limit
from outlayd.budget.members import RunBudget
from outlayd.runs import wording

if TYPE_CHECKING:
    from outlayd.runs.run import Run

Figures = dict[str, tuple[int, int, int]]  # limit, used and remaining, by name
Report = dict[str, dict[str, int | str | None]]

_UNITS: dict[str, Unit] = {
    "tokens": "tokens",
    "usd": "usd",
    "helper_tokens": "tokens",
    "seconds": "time",
    "children": "count",
    "depth": "count",
}


def _figures(run: RunBudget, now_ms: int) -> Figures:
    """In each unit, the limit with the least left. Holds are left out: they pass."""
    figures: Figures = {}

    def consider(name: str, limit: Limit, used: int, left: int) -> None:
        value = limit.value
        if value is not None and (name not in figures or left < figures[name][2]):
            figures[name] = value, used, max(0, left)

    for limit, earmarked in run.chain.limits:
        if limit.base is not None:
            left = limit.free + limit.held + (limit.earmarked if earmarked else 0)
            consider("usd" if limit.part else "tokens", limit, limit.spent, left)
    account, pool = run.tree.account, run.tree.pool.tokens
    if not run.parent:
        consider("helper_tokens", pool, pool.spent, pool.free + pool.held)
    working_ms = run.tree.working_ms(now_ms)
    consider("seconds", account.time, working_ms, account.time.most - working_ms)
    consider("children", account.children, run.children, account.children.most - run.children)
    consider("depth", account.depth, run.depth, account.depth.most - run.depth)
    return figures


def _of(run: "Run") -> Figures:
    figures = _figures(run.budget, run.host.ledger.rules.now_ms())
    if run.model.price is None:
        figures.pop("usd", None)
    return figures


def as_json(run: "Run") -> str:
    """`{limits, used, remaining}`. A unit that is absent has no limit."""
    return msgspec.json.encode(_report(run)).decode()


def for_script(run: "Run") -> Report:
    """The same with every unit, and None for no limit, so that a script need not look first."""
    report: Report = {part: dict.fromkeys(_UNITS) | units for part, units in _report(run).items()}
    if report["used"]["tokens"] is None:
        report["used"]["tokens"] = run.budget.tree.account.tokens.spent
    return report


def _report(run: "Run") -> Report:
    figures = _of(run)
    return {
        part: {name: on_wire(values[place], _UNITS[name]) for name, values in figures.items()}
        for place, part in enumerate(("limits", "used", "remaining"))
    }


def _left(run: "Run") -> str:
    left = {name: values[2] for name, values in _of(run).items()}
    parts = []
    if "tokens" in left:
        parts.append(f"{show(left['tokens'], 'tokens')} tokens")
    if "usd" in left:
        parts.append(show(left["usd"], "usd"))
    if "seconds" in left:
        parts.append(show(left["seconds"] // 1000 * 1000, "time"))
    if "delegate" in run.tool_names:
        may_spawn = left["depth"] and not run.budget.tree.account.finishing
        parts.append(f"{left['children'] if may_spawn else 0} helpers")
        if "helper_tokens" in left:
            parts.append(f"{show(left['helper_tokens'], 'tokens')} tokens for helpers")
    return f"Left: {', '.join(parts)}." if parts else "No limit applies."


def after_results(run: "Run", *, repeating: bool) -> str:
    return f"[{_left(run)} {wording.REPEATING}]" if repeating else f"[{_left(run)}]"


def after_brief(run: "Run") -> str:
    budget, pool = run.budget, run.budget.tree.pool
    sentences = [_left(run)]
    if budget.parent:
        sentences.insert(0, "You are a helper.")
        sentences.append("The tokens are your own." if budget.grant else "Others share this.")
    if "delegate" in run.tool_names:
        levels = max(0, budget.tree.account.depth.most - budget.depth)
        slots = run.host.ledger.rules.slots
        sentences.append(f"Helpers may nest {levels} deep; {slots} model calls run at once.")
        if pool.floor:
            sentences.append(f"A token_budget is at least {pool.floor}.")
        if pool.ceiling is not None:
            sentences.append(f"Each helper gets at most {pool.ceiling} tokens.")
    sentences.append(wording.ACCESS[run.tree.record.access])
    return f"[{' '.join(sentences).strip()}]"
