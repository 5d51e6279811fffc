"""What each access mode offers the model, and which calls wait for a person."""

import os
from typing import Any

import msgspec
import trio

from outlay_protocol.status import Access
from outlayd.tools import paths, shell, write
from outlayd.tools.base import Context, ToolError, ToolOf, cut_output, printable
from outlayd.tools.oversight import DIFF_BYTES_MAX, RUNS_UNASKED
from outlayd.workspace import masks
from outlayd.workspace.guards import kind_of_allowing
from outlayd.workspace.paths import within
from outlayd.workspace.person import Question


def offered(tool: ToolOf[Any, Any], access: Access) -> bool:
    return tool.effect not in ("write", "command") or access != "read-only"


async def questions(tool: ToolOf[Any, Any], context: Context, arguments: Any) -> list[Question]:
    """What must be allowed before the call. Raises ToolError for one that would fail anyway."""
    access = context.workspace.access
    if not offered(tool, access):
        raise ToolError(f"{tool.name} is not available: this session may only read.")
    if tool.effect == "read":
        return []
    if isinstance(arguments, write.WriteFile | write.EditFile):
        if access == "full" or (access == "workspace" and not context.person.attends):
            return []
        return await trio.to_thread.run_sync(_about_a_write, context, arguments)
    detail = msgspec.json.format(msgspec.json.encode(arguments)).decode()
    if mask := masks.MASK.search(detail):
        raise ToolError(write.MASK_REFUSED.format(mask=mask[0]))
    if access == "full":
        return []
    if isinstance(arguments, shell.Shell):
        asked = _about_a_command(context, arguments)
        if arguments.ask_for:
            return await trio.to_thread.run_sync(_about_a_withheld_file, context, arguments) + asked
        return asked
    return [Question.of(tool.name, f"Call {tool.name}", detail)]


def _about_a_command(context: Context, arguments: shell.Shell) -> list[Question]:
    command = arguments.command
    if not shell.is_sandboxed(context.workspace, arguments):
        summary = f"Run outside the sandbox: {command}"
        return [Question.of("command outside the sandbox", summary, command)]
    if context.workspace.access == "ask":
        return [Question.of("command", f"Run: {command}", command)]
    return []


def _about_a_withheld_file(context: Context, arguments: shell.Shell) -> list[Question]:
    assert arguments.ask_for
    named = paths.absolute(context.workspace, arguments.ask_for)
    if not within(os.path.realpath(named), context.workspace.guards.project.top):
        raise ToolError("ask_for takes a withheld file of the project.")
    detail = (
        f"It is asked for by the command:\n{arguments.command}\n\nFor the rest of this session, "
        "commands and file tools could read it, and so send it to the model's provider."
    )
    return [
        Question.of(
            kind_of_allowing(real),
            f"Let the agent have the secret file {printable(paths.shown(context.workspace, real))}",
            detail,
            lasts=True,
        )
        for real in paths.withheld(context, [named])
    ]


def _about_a_write(context: Context, arguments: write.WriteFile | write.EditFile) -> list[Question]:
    change = write.plan(context, arguments)
    if context.workspace.access == "workspace" and not change.runs_unasked:
        return []
    summary = f"{'Change' if change.status else 'Create'} {change.name}"
    diff = cut_output(context.workspace.masked(change.diff(), context.person), DIFF_BYTES_MAX)
    if change.runs_unasked:
        return [Question.of(f"write to {change.name}", f"{summary}, {RUNS_UNASKED}", diff)]
    return [Question.of("write", summary, diff)]
