"""A session's limits, as a person reads and types them."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import UNSET

from outlay.display import text
from outlay_protocol import amounts
from outlay_protocol.commands import StartRun
from outlay_protocol.status import AccountStatus, Budget, Status

_UNITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "tokens": ("tokens", text.tokens),
    "usd": ("dollars", text.dollars),
    "seconds": ("time", text.duration),
}
_NAMED = {
    "helpers": "helper_tokens",
    **{name: name for name in ("floor", "ceiling", "time", "depth", "children")},
}


def budget_fields(typed: Iterable[str]) -> dict[str, Any]:
    """Only a budget's unit is decided here. The daemon reads the other amounts as typed."""
    return {
        unit: amounts.OFF
        if value is None
        else amounts.usd_string(value)
        if unit == "usd"
        else value
        for unit, value in amounts.parse_budget(typed).items()
    }


def typed_fields(words: list[str]) -> dict[str, Any]:
    """From the words after `/budget`: amounts, or a limit's name and then its amount."""
    limit = _NAMED.get(words[0].removeprefix("--"))
    return {limit: " ".join(words[1:])} if limit else budget_fields(words)


def of_prompt(prompt: StartRun) -> dict[str, int | None]:
    """The limits that a prompt sets for itself, as a status has them. Refuses a bad amount."""
    found: dict[str, int | None] = {}
    if prompt.depth is not None:
        found["depth"] = amounts.parse_depth(prompt.depth)
    if prompt.children is not None:
        found["children"] = amounts.parse(prompt.children, "count")
    if prompt.time is not None:
        most_ms = amounts.parse_limit(prompt.time, "time")
        found["seconds"] = most_ms and most_ms // 1000
    return found


def anticipate(status: Status, template: StartRun) -> None:
    """Until a session's first prompt the daemon knows only the preset's, so put in the rest."""
    if status.run is None:
        for name, limit in of_prompt(template).items():
            setattr(status.budget.tree.limits, name, limit)
            status.budget.tree.sources[name] = "session"


def table(budget: Budget) -> str:
    rows = [["", "used", "limit", "set by"]]
    for name, account, fields in (
        ("session", budget.session, ("tokens", "usd")),
        ("helpers", budget.helpers, ("tokens",)),
        ("this prompt", budget.tree, ("tokens", "usd", "seconds", "children", "depth")),
    ):
        rows += [_row(name, account, field, budget.preset) for field in fields]
    pool = budget.helpers.limits
    for name, tokens in (("floor", pool.floor), ("ceiling", pool.ceiling)):
        if isinstance(tokens, int):
            rows.append([f"grant {name}", "", text.tokens(tokens), ""])
    return text.table(rows)


def _row(name: str, account: AccountStatus, field: str, preset: str) -> list[str]:
    label, shown = _UNITS.get(field, (field, str))
    used, limit = (getattr(one, field) for one in (account.used, account.limits))
    if limit is None or limit is UNSET:
        return [f"{name} {label}", shown(used), amounts.OFF, ""]
    source = account.sources[field]
    by = {"preset": f"preset {text.one_line(preset)}", "session": "you"}.get(source, source)
    return [f"{name} {label}", shown(used), shown(limit), by]
