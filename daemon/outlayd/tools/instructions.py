"""A project's own instructions for agents."""

import os

import trio

from outlayd.tools.base import Context, ToolError, Workspace
from outlayd.tools.read import EMPTY, ReadFile, read

NAMES = ("AGENTS.md", "CLAUDE.md")


async def project_instructions(workspace: Workspace) -> tuple[str, list[str]]:
    """The first of the files that read_file can read, and why any was passed over."""
    return await trio.to_thread.run_sync(_first_readable, workspace)


def _first_readable(workspace: Workspace) -> tuple[str, list[str]]:
    problems = []
    for name in NAMES:
        if not os.path.lexists(workspace.directory / name):
            continue
        try:
            text = read(Context(workspace, "", {}), ReadFile(name)).text
        except ToolError as error:
            problems.append(f"The project's instructions were not read: {error}")
            continue
        if text != EMPTY and text.strip():
            return text, problems
    return "", problems
