"""Limits, receipts and prices."""

import re
import sys
from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from outlay.cli import limits
from outlay.cli.context import Context, usage
from outlay.display import receipt as receipts
from outlay.display import text
from outlay_protocol import commands
from outlay_protocol.amounts import OFF
from outlay_protocol.status import AccountStatus, Budget

_DEFAULTS = {"helper_tokens": "helpers", "usd": "dollars"}
_UNITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "tokens": ("tokens", text.tokens),
    "usd": ("dollars", text.dollars),
    "seconds": ("time", text.duration),
}


def budget(context: Context) -> None:
    words = context.options.words
    if context.options.everywhere:
        changes = limits.fields(context.options, words)
        command = commands.SetDefaultBudget(**changes) if changes else commands.GetDefaultBudget()
        context.report(context.call(command), _defaults)
        return
    name, *amounts = words or ["last"]
    if not re.fullmatch(r"last|s_.*", name):
        raise usage(f"say whose budget: `outlay budget last {name}`, or `--global {name}`")
    changes, session = limits.fields(context.options, amounts), context.session(name)
    if changes:
        context.report(context.call(commands.SetTokenBudget(session=session, **changes)), _limits)
    else:
        context.report(context.call(commands.GetTokenBudgetStatus(session=session)), _limits)


def receipt(context: Context) -> None:
    bill = context.call(commands.GetReceipt(session=context.session()))
    if context.options.json or not sys.stdout.isatty():
        context.report(bill, receipts.as_text)
        return
    from rich.console import Console

    from outlay.display import drawing

    Console().print(drawing.receipt_table(bill))


def models(context: Context) -> None:
    def listing(found: commands.Models) -> str:
        rows = [
            [
                text.one_line(model.name) + (" (default)" if model.default else ""),
                *(text.dollars(usd) if usd else "?" for usd in (model.input_usd, model.output_usd)),
                text.tokens(model.context_tokens) if model.context_tokens else "?",
            ]
            for model in found.models
        ]
        return text.table([["model", "input/1m", "output/1m", "context"], *rows])

    context.report(context.call(commands.ListModels()), listing)


def _defaults(defaults: commands.Defaults) -> str:
    rows = [[_DEFAULTS.get(name, name), value] for name, value in defaults.settings.items()]
    return text.inert(f"New sessions start with these, from {defaults.path}:\n{text.table(rows)}")


def _limits(budget: Budget) -> str:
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
    used, limit = (getattr(amounts, field) for amounts in (account.used, account.limits))
    if limit is None or limit is UNSET:
        return [f"{name} {label}", shown(used), OFF, ""]
    source = account.sources[field]
    by = {"preset": f"preset {text.one_line(preset)}", "session": "you"}.get(source, source)
    return [f"{name} {label}", shown(used), shown(limit), by]
