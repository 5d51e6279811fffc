"""Limit options as the protocol's fields."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from outlay_protocol import amounts

_FIELDS = {
    "helper_budget": "helper_tokens",
    **{name: name for name in ("floor", "ceiling", "preset", "depth", "children", "time")},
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


def fields(options: Namespace, budgets: Iterable[str]) -> dict[str, Any]:
    given = {field: getattr(options, option, None) for option, field in _FIELDS.items()}
    return budget_fields(budgets) | {
        name: typed for name, typed in given.items() if typed is not None
    }
