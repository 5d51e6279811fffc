"""A project's own instructions for agents."""

import os

import trio

from outlayd.tools.base import Context, ToolError
from outlayd.tools.read import EMPTY, ReadFile, read

NAMES = ("AGENTS.md", "CLAUDE.md")


async def project_instructions(context: Context) -> tuple[str, list[str]]:
    """The first of the files that read_file can read, and why any was passed over."""
    return await trio.to_thread.run_sync(_first_readable, context)


def _first_readable(context: Context) -> tuple[str, list[str]]:
    if context.workspace.access != "full":
        context.workspace.guards.look_at_the_top(context.person.allowed_kinds)
    problems = []
    for name in NAMES:
        if not os.path.lexists(context.workspace.directory / name):
            continue
        try:
            text = read(context, ReadFile(name)).text
        except ToolError as error:
            problems.append(f"The project's instructions were not read: {error}")
            continue
        if text != EMPTY and text.strip():
            return context.workspace.masked(text, context.person), problems
    return "", problems
