"""Limit options as the protocol's fields."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from outlay.display.limits import budget_fields

_FIELDS = {
    "helper_budget": "helper_tokens",
    **{name: name for name in ("floor", "ceiling", "preset", "depth", "children", "time")},
}


def fields(options: Namespace, budgets: Iterable[str]) -> dict[str, Any]:
    given = {field: getattr(options, option, None) for option, field in _FIELDS.items()}
    return budget_fields(budgets) | {
        name: typed for name, typed in given.items() if typed is not None
    }
