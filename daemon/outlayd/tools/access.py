"""What each access mode offers the model, and which calls wait for a person."""

from typing import Any

import msgspec
import trio
from msgspec import Struct

from outlayd.tools import shell, write
from outlayd.tools.base import Access, Context, Tool, ToolError, cut_output

_SUMMARY_CHARACTERS_MAX = 100
_DIFF_BYTES_MAX = 200_000


class Question(Struct, frozen=True):
    kind: str  # what "always for this session" remembers
    summary: str  # one line
    detail: str  # the whole command, or the diff that would be made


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
                return _question("command outside the sandbox", summary, command)
            return _question("command", f"Run: {command}", command) if access == "ask" else None
        case _:
            detail = msgspec.json.format(msgspec.json.encode(arguments)).decode()
            return _question(tool.name, f"Call {tool.name}", detail)


def _about_a_write(context: Context, arguments: write.WriteFile | write.EditFile) -> Question:
    change = write.plan(context, arguments)
    verb = "Change" if change.status else "Create"
    return _question("write", f"{verb} {change.name}", cut_output(change.diff(), _DIFF_BYTES_MAX))


def _question(kind: str, summary: str, detail: str) -> Question:
    line = _visible(" ".join(summary.strip().replace("\n", " ⏎ ").split()))
    if len(line) > _SUMMARY_CHARACTERS_MAX:
        line = line[: _SUMMARY_CHARACTERS_MAX - 1] + "…"
    return Question(kind, line, _visible(detail))


def _visible(text: str) -> str:
    """Spell out control characters, which could hide part of what a person approves."""
    hiding = (c for c in set(text) if not c.isprintable() and c not in "\n\t")
    return text.translate({ord(c): ascii(c)[1:-1] for c in hiding})
