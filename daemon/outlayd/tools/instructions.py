"""A project's own instructions for agents."""

import trio

from outlayd.tools.base import ToolError, Workspace
from outlayd.tools.read import EMPTY, ReadFile, read

NAMES = ("AGENTS.md", "CLAUDE.md")


async def project_instructions(workspace: Workspace) -> str:
    """The first of the files that read_file can read, as it would show it."""
    return await trio.to_thread.run_sync(_first_readable, workspace)


def _first_readable(workspace: Workspace) -> str:
    for name in NAMES:
        try:
            text = read(workspace, ReadFile(name)).text
        except ToolError:
            continue
        if text != EMPTY and text.strip():
            return text
    return ""
