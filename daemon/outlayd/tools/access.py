"""What each access mode offers the model, and which calls wait for a person."""

from typing import Any

import msgspec
import trio

from outlayd.tools import shell, write
from outlayd.tools.base import Access, Context, Tool, ToolError, cut_output
from outlayd.workspace.person import Question

_DIFF_BYTES_MAX = 200_000


def offered(tool: Tool, access: Access) -> bool:
    return tool.effect == "read" or access != "read-only"


async def question(tool: Tool, context: Context, arguments: Any) -> Question | None:
    """None if the call may run unasked. Raises ToolError for one that would fail anyway."""
    access = context.workspace.access
    if not offered(tool, access):
        raise ToolError(f"{tool.name} is not available: this session may only read.")
    if tool.effect == "read" or access == "full":
        return None
    match arguments:
        case write.WriteFile() | write.EditFile():
            if access == "workspace":
                return None
            return await trio.to_thread.run_sync(_about_a_write, context, arguments)
        case shell.Shell(command):
            if not await shell.is_sandboxed(context.workspace, arguments):
                summary = f"Run outside the sandbox: {command}"
                return Question.of("command outside the sandbox", summary, command)
            return Question.of("command", f"Run: {command}", command) if access == "ask" else None
        case _:
            detail = msgspec.json.format(msgspec.json.encode(arguments)).decode()
            return Question.of(tool.name, f"Call {tool.name}", detail)


def _about_a_write(context: Context, arguments: write.WriteFile | write.EditFile) -> Question:
    change = write.plan(context, arguments)
    verb = "Change" if change.status else "Create"
    return Question.of("write", f"{verb} {change.name}", cut_output(change.diff(), _DIFF_BYTES_MAX))
