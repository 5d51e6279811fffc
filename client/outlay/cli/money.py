"""Limits, receipts and prices."""

import os
import re
import sys

from outlay.cli.context import Context, tell
from outlay.cli.job import limit_fields
from outlay.display import receipt as receipts
from outlay.display import text
from outlay.display.limits import table as limits_table
from outlay.errors import usage
from outlay_protocol import commands

_DEFAULTS = {"helper_tokens": "helpers", "usd": "dollars"}


def budget(context: Context) -> None:
    words = context.options.words
    if context.options.everywhere:
        changes = limit_fields(context.options, words)
        command = commands.SetDefaultBudget(**changes) if changes else commands.GetDefaultBudget()
        context.report(context.call(command), _defaults)
        for name in ("OUTLAY_BUDGET", "OUTLAY_HELPER_BUDGET"):
            if name in os.environ:
                tell(f"{name} is set too, and the lower of the two holds.")
        return
    name, *amounts = words or ["last"]
    if not re.fullmatch(r"last|s_.*", name):
        raise usage(f"say whose budget: `outlay budget last {name}`, or `--global {name}`")
    changes = limit_fields(context.options, amounts)
    session = context.session(name)
    if changes:
        context.report(
            context.call(commands.SetTokenBudget(session=session, **changes)), limits_table
        )
    else:
        context.report(context.call(commands.GetTokenBudgetStatus(session=session)), limits_table)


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
