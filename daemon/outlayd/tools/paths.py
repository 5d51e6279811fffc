"""Which paths the file tools may reach. Every function here blocks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from outlayd.tools.base import Context, ToolError, printable
from outlayd.workspace.paths import as_folder, home_folder, outside, within
from outlayd.workspace.workspace import Workspace

_WITHHELD = (
    "{path} is withheld from you: it looks like a secret, and git does not track it. If the work "
    "needs it, ask the user: give the path as shell's ask_for, or have them add it to sandbox.read "
    "in Outlay's config."
)


def absolute(workspace: Workspace, path: str) -> str:
    """With the links on the way resolved, but not the last name: that may mark it as a secret."""
    if "\0" in path or len(path) > 4096:
        raise ToolError("That is not a path: it is too long or has a NUL character.")
    if path.startswith("~/"):
        path = home_folder(workspace.environment) + path[1:]
    folder, name = os.path.split(os.path.join(workspace.directory, path))
    return os.path.join(os.path.realpath(folder), name)


def resolve(context: Context, path: str) -> str:
    """The real path of one that the model named, if the session may read it."""
    workspace = context.workspace
    named = absolute(workspace, path)
    real = os.path.realpath(named)
    if workspace.access != "full" and not within(real, str(workspace.directory)):
        readable = workspace.guards.readable_reals()
        if not any(within(real, place) for place in readable):
            raise _outside(workspace, path)
    if not not_private(workspace, [real]):
        raise ToolError(printable(f"{path} is private, and no file tool can reach it."))
    if withheld(context, list({named, real})):
        raise ToolError(printable(_WITHHELD.format(path=path)))
    return real


def not_private(workspace: Workspace, reals: list[str]) -> list[str]:
    """Those that are not Outlay's own files or the person's credentials."""
    guards = workspace.guards
    private = ["/proc"]  # which shows the daemon's keys
    if workspace.access != "full":
        private += guards.credentials
    return guards.homes.without_private(outside(private, reals))


def withheld(context: Context, files: list[str]) -> set[str]:
    if context.workspace.access == "full":
        return set()
    return context.workspace.guards.withheld(files, context.person.allowed_kinds)


def resolve_to_write(context: Context, path: str) -> str:
    workspace = context.workspace
    workspace.guards.homes.forget_links()
    real = resolve(context, path)
    if workspace.access == "full":
        return real
    if not within(real, str(workspace.directory)):
        raise _outside(workspace, path)
    is_gits = ".git" in shown(workspace, real).lower().split("/")
    if is_gits or any(within(real.lower(), kept.lower()) for kept in workspace.guards.read_only()):
        raise ToolError(f"{path} is read-only: it belongs to git, or to Outlay's installation.")
    return real


def _outside(workspace: Workspace, path: str) -> ToolError:
    directory = workspace.directory
    refusal = f"{path} leads outside the session's directory, {directory}."
    if workspace.sandbox and within(path, "/tmp"):
        refusal += " Only commands can reach the sandbox's /tmp."
    return ToolError(printable(refusal))


def shown(workspace: Workspace, real: str) -> str:
    """A real path as the model should name it."""
    return real.removeprefix(as_folder(str(workspace.directory)))


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn the system's refusals into results for the model."""
    try:
        yield
    except OSError as error:
        raise ToolError(printable(f"{path}: {error.strerror}.")) from None
