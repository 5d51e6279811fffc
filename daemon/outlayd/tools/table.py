"""The built-in tools. Every model call pays for these words, so they are few."""

from collections.abc import Mapping
from dataclasses import replace

from outlayd.tools import read, search, shell, write
from outlayd.tools.base import Tool, built_in
from outlayd.workspace.workspace import Workspace

BUILT_IN: Mapping[str, Tool] = {
    tool.name: tool
    for tool in (
        built_in(
            "read_file",
            "Read a text file, or its lines start to end.",
            read.ReadFile,
            "read",
            read.read_file,
        ),
        built_in(
            "list_files",
            "List files that match a glob, such as *.py or src/**.",
            search.ListFiles,
            "read",
            search.list_files,
        ),
        built_in("search", "Find lines that match a regex.", search.Search, "read", search.search),
        built_in(
            "write_file",
            "Create a file, or replace one you have read.",
            write.WriteFile,
            "write",
            write.apply,
        ),
        built_in(
            "edit_file",
            "Replace the one exact occurrence of old in a file with new.",
            write.EditFile,
            "write",
            write.apply,
        ),
        built_in(
            "shell",
            "Run a bash command, with no input. Whatever it starts ends with it.",
            shell.Shell,
            "command",
            shell.shell,
        ),
    )
}

_SANDBOX = (
    " It runs in a sandbox. It can write the project, package caches and /tmp, which lasts for the "
    "session. Of the home folder it has only toolchains, and what it writes there is lost. It has "
    "no secret variables. git can commit, but not change its config or hooks. Network: only by the "
    "HTTP(S) proxy that is set, to {hosts}. Untracked .env files and private keys are withheld. "
)
_MAY_ASK = (
    "The user is asked about any other host, about a withheld file that you name in ask_for, and "
    "about a command with unsandboxed, which is the last resort."
)
_MAY_NOT_ASK = "Nobody is there to allow another host, ask_for or unsandboxed."


def built_in_for(workspace: Workspace, *, attended: bool) -> dict[str, Tool]:
    """The same tools, with what the sandbox allows said beforehand."""
    tools = dict(BUILT_IN)
    if workspace.sandbox:
        hosts = ", ".join(map(str, workspace.sandbox.hosts.allowed)) or "no host so far"
        words = _SANDBOX.format(hosts=hosts) + (_MAY_ASK if attended else _MAY_NOT_ASK)
        tools["shell"] = replace(tools["shell"], description=tools["shell"].description + words)
    return tools
