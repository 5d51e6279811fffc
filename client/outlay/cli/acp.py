"""Serving an editor on standard input and output."""

import os

import trio

from outlay import AsyncClient
from outlay.acp.agent import serve
from outlay.cli import limits
from outlay.cli.context import Context
from outlay_protocol.commands import StartRun

_OF_ONE_PROMPT = ("depth", "children", "time")


def acp(context: Context) -> None:
    options = context.options
    of_session = limits.fields(options, options.budget)
    of_prompt = {name: of_session.pop(name) for name in _OF_ONE_PROMPT if name in of_session}
    template = StartRun(
        prompt="",
        model=options.model,
        helper_model=options.helper_model,
        access=options.access or "ask",
        **of_prompt,
    )

    async def main() -> None:
        async with (
            AsyncClient(context.client.home) as client,
            trio.lowlevel.FdStream(os.dup(0)) as source,
            trio.lowlevel.FdStream(os.dup(1)) as sink,
        ):
            await serve(source, sink, client, of_session, template)

    try:
        trio.run(main)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None
