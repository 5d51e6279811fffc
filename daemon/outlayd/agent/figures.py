"""A run's budget as its model is told it."""

import msgspec

from outlay_protocol.amounts import Unit, on_wire, show
from outlayd.agent import wording
from outlayd.agent.agent import Agent
from outlayd.budget.accounts import Limit
from outlayd.budget.members import RunBudget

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


def _figures(run: RunBudget, working_ms: int) -> Figures:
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
    account = run.tree.account
    pool = run.tree.pool.tokens
    if not run.parent:
        consider("helper_tokens", pool, pool.spent, pool.free + pool.held)
    consider("seconds", account.time, working_ms, account.time.most - working_ms)
    consider("children", account.children, run.children, account.children.most - run.children)
    consider("depth", account.depth, run.depth, account.depth.most - run.depth)
    return figures


def _figures_of(agent: Agent) -> Figures:
    figures = _figures(agent.run.payer.budget, agent.tree.spender.working_ms)
    if agent.run.model.price is None:
        figures.pop("usd", None)
    return figures


def as_json(agent: Agent) -> str:
    """`{limits, used, remaining}`. A unit that is absent has no limit."""
    return msgspec.json.encode(_report(agent)).decode()


def for_script(agent: Agent) -> Report:
    """The same with every unit, and None for no limit, so that a script need not look first."""
    report: Report = {part: dict.fromkeys(_UNITS) | units for part, units in _report(agent).items()}
    if report["used"]["tokens"] is None:
        report["used"]["tokens"] = agent.tree.spender.budget.account.tokens.spent
    return report


def _report(agent: Agent) -> Report:
    figures = _figures_of(agent)
    return {
        part: {name: on_wire(values[place], _UNITS[name]) for name, values in figures.items()}
        for place, part in enumerate(("limits", "used", "remaining"))
    }


def _left(agent: Agent) -> str:
    left = {name: values[2] for name, values in _figures_of(agent).items()}
    parts = []
    if "tokens" in left:
        parts.append(f"{show(left['tokens'], 'tokens')} tokens")
    if "usd" in left:
        parts.append(show(left["usd"], "usd"))
    if "seconds" in left:
        parts.append(show(left["seconds"] // 1000 * 1000, "time"))
    if "delegate" in agent.tool_names:
        may_spawn = left["depth"] and not agent.tree.spender.budget.account.is_finishing
        parts.append(f"{left['children'] if may_spawn else 0} helpers")
        if "helper_tokens" in left:
            parts.append(f"{show(left['helper_tokens'], 'tokens')} tokens for helpers")
    return f"Left: {', '.join(parts)}." if parts else "No limit applies."


def after_results(agent: Agent, *, repeating: bool) -> str:
    return f"[{_left(agent)} {wording.REPEATING}]" if repeating else f"[{_left(agent)}]"


def after_brief(agent: Agent) -> str:
    budget = agent.run.payer.budget
    pool = agent.tree.spender.budget.pool
    sentences = [_left(agent)]
    if budget.parent:
        sentences.insert(0, "You are a helper.")
        sentences.append("The tokens are your own." if budget.grant else "Others share this.")
    if "delegate" in agent.tool_names:
        levels = max(0, budget.tree.account.depth.most - budget.depth)
        slots = agent.tree.spender.slots
        sentences.append(f"Helpers may nest {levels} deep; {slots} model calls run at once.")
        if pool.floor:
            sentences.append(f"A token_budget is at least {pool.floor}.")
        if pool.ceiling is not None:
            sentences.append(f"Each helper gets at most {pool.ceiling} tokens.")
    sentences.append(wording.ACCESS[agent.tree.record.access])
    return f"[{' '.join(sentences).strip()}]"
