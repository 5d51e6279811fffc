"""Every tool, a row each. Each model call pays for these words, so they are few."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import msgspec
from msgspec import Raw

from outlay_protocol.errors import Refusal
from outlayd.agent import figures, wording
from outlayd.agent.tools import delegation, scripting
from outlayd.agent.tools.call import Call, Row
from outlayd.tools import read, search, shell, write
from outlayd.tools.base import Output, Tool, ToolOf, built_in, parser_of
from outlayd.workspace.workspace import Workspace

_TEXT = {"type": "string"}
_NUMBER = {"type": "integer"}
_OF_RUNS = ("report", "helper", "script")


def _schema(required: list[str], **properties: object) -> Raw:
    """For a tool that takes more than its model is told of."""
    schema = {"type": "object", "properties": properties, "required": required}
    return Raw(msgspec.json.encode(schema))


async def _report_budget(call: Call, arguments: object) -> Output:
    return Output(figures.as_json(call.agent))


_ROWS: tuple[Row, ...] = (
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
    ToolOf(
        "budget",
        "Your limits, what is used and what remains.",
        _schema([]),
        "report",
        str,  # it takes no arguments, and minds none
        _report_budget,
    ),
    ToolOf(
        "delegate",
        "Start a helper and get its result. token_budget sets tokens aside for it alone: a "
        "number or [least, most]; without one it shares yours. It can read; tools names more "
        "of yours for it. output is a JSON Schema for its answer.",
        _schema(
            ["brief"],
            brief=_TEXT,
            title=_TEXT,
            token_budget={"anyOf": [_NUMBER, {"type": "array", "items": _NUMBER}]},
            tools={"type": "array", "items": _TEXT},
            model=_TEXT,
            output={"type": "object"},
        ),
        "helper",
        parser_of(delegation.Delegate),
        delegation.delegate,
    ),
    ToolOf(
        "run_script",
        wording.RUN_SCRIPT,
        _schema(["source"], source=_TEXT),
        "script",
        parser_of(scripting.RunScript),
        scripting.run_script,
    ),
)
BUILT_IN: Mapping[str, Row] = {row.name: row for row in _ROWS}


def table_for(
    workspace: Workspace, of_servers: Iterable[Tool], *, attended: bool
) -> dict[str, Row]:
    """One tree's table: with its MCP servers' rows, and with what its sandbox allows."""
    rows = [row for row in _ROWS if row.effect not in _OF_RUNS]
    rows += of_servers
    rows += [row for row in _ROWS if row.effect in _OF_RUNS]
    table = {row.name: row for row in rows}
    if workspace.sandbox:
        hosts = ", ".join(map(str, workspace.sandbox.hosts.allowed)) or "no host so far"
        words = wording.SANDBOX.format(hosts=hosts)
        if workspace.guards.project.top != str(workspace.directory):
            words += wording.IN_A_PACKAGE
        words += wording.MAY_ASK if attended else wording.MAY_NOT_ASK
        table["shell"] = replace(table["shell"], description=table["shell"].description + words)
    return table


def check_names(names: Iterable[str], servers: Collection[str]) -> None:
    for name in names:
        if name not in BUILT_IN and name.partition("__")[0] not in servers:
            raise Refusal("bad_config", f"no tool {name!r}: choose from {', '.join(BUILT_IN)}")
