"""Serving an editor on standard input and output."""

import os

import trio

from outlay import AsyncClient
from outlay.acp.agent import serve
from outlay.cli import job
from outlay.cli.context import Context


def acp(context: Context) -> None:
    of_session, template = job.for_many_prompts(context.options)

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
