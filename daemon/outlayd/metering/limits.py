"""Limits in words and on the wire."""

from collections.abc import Iterable

from outlay_protocol.amounts import on_wire, show
from outlay_protocol.status import UNITS, LimitStatus, Raise
from outlayd.budget.accounts import Cost, Limit
from outlayd.budget.members import TreeBudget


def wire(limit: Limit, amount: int) -> int | str:
    return on_wire(amount, UNITS[limit.name])


def amount_text(limit: Limit, amount: int) -> str:
    plural = "" if amount == 1 else "s"
    noun = {"children": f" helper{plural} per agent", "depth": f" level{plural}"}.get(limit.name)
    unit = UNITS[limit.name]
    return show(amount, unit) + (" tokens" if unit == "tokens" else noun or "")


def cost_text(cost: Cost, *, priced: bool) -> str:
    tokens = f"{show(cost.tokens, 'tokens')} tokens"
    return f"{tokens} ({show(cost.nanos, 'usd')})" if priced else tokens


def label(limit: Limit, tree: TreeBudget) -> str:
    if limit.name == "grant":
        return "grant"
    if limit.name == "helper_tokens":
        return "helper budget"
    if limit in (tree.session.tokens, tree.session.usd):
        return "session budget"
    kind = {"children": "helper", "tokens": "token", "usd": "dollar"}.get(limit.name, limit.name)
    return f"{kind} limit" if limit.source == "session" else f"{tree.account.preset} {kind} limit"


def named(limits: Iterable[Limit], tree: TreeBudget) -> str:
    """Such as "the session budget of 400k tokens"."""
    return " and ".join(
        f"the {label(limit, tree)} of {amount_text(limit, limit.most)}" for limit in limits
    )


def status(limit: Limit, tree: TreeBudget, now_ms: int) -> LimitStatus:
    unit = UNITS[limit.name]
    used = tree.working_ms(now_ms) if unit == "time" else limit.spent
    set_aside = limit.reserved + limit.earmarked
    name = label(limit, tree)
    text = (
        f"{name[0].upper()}{name[1:]}: {show(used, unit)} of {amount_text(limit, limit.most)} used"
    )
    for amount, purpose in (
        (limit.estimated, "of it estimated"),
        (limit.reserved, "kept for the answer"),
        (limit.earmarked, "granted to helpers"),
    ):
        if amount:
            text += f", {show(amount, unit)} {purpose}"
    most, spent, aside = (wire(limit, amount) for amount in (limit.most, used, set_aside))
    return LimitStatus(limit.name, most, spent, aside, limit.source, text)


def raises(amounts: dict[Limit, int], tree: TreeBudget) -> list[Raise]:
    return [
        Raise(limit.name, wire(limit, more), f"+{amount_text(limit, more)} ({label(limit, tree)})")
        for limit, more in amounts.items()
    ]


def remedy(limits: Iterable[Limit], session: str) -> str:
    """The command that raises the first of these limits."""
    name = next(iter(limits)).name
    if name == "grant":
        return "The parent agent chose this grant. To force larger ones: " + (
            f"outlay budget {session} --floor AMOUNT"
        )
    option = {
        "helper_tokens": "--helpers AMOUNT",
        "children": "--max-children N",
        "depth": "--max-depth N",
        "time": "--time TIME",
    }.get(name, "AMOUNT")
    return f"outlay budget {session} {option}"
