"""The MCP servers of one tree, as tools. The SDK is slow to import, so it loads only if needed."""

import importlib
import importlib.util
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import trio

from outlay_protocol.errors import Refusal
from outlayd.config import McpConfig
from outlayd.tools.base import Tool
from outlayd.workspace.person import Person
from outlayd.workspace.workspace import Workspace

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider takes


@dataclass(frozen=True, slots=True)
class Servers:
    tools: dict[str, Tool] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # one line for each server that is unusable


@asynccontextmanager
async def open_servers(
    servers: Mapping[str, McpConfig], workspace: Workspace, person: Person | None
) -> AsyncIterator[Servers]:
    """`person` is asked about each server that would run a project's files."""
    opened = Servers()
    if not servers or workspace.access == "read-only":  # which would offer none of their tools
        yield opened
        return
    if not importlib.util.find_spec("mcp"):
        raise Refusal(
            "bad_config",
            f"`mcp.{min(servers)}` needs the `mcp` extra: install Outlay again as `outlay[mcp]`",
        )
    await trio.to_thread.run_sync(importlib.import_module, "outlayd.tools.mcp_connection")
    from outlayd.tools.mcp_connection import Connection

    connections = [Connection(name, servers[name], workspace) for name in sorted(servers)]
    failure: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            for connection in connections:
                nursery.start_soon(connection.hold)
            for connection in connections:
                await connection.settled.wait()
                if await connection.may_run_project_files(person):
                    nursery.start_soon(connection.hold)
                    await connection.settled.wait()
                if connection.problem:
                    opened.problems.append(f"MCP server {connection.name}: {connection.problem}")
                for tool in connection.tools:
                    name = _name(f"{connection.name}__{tool.name}", opened.tools)
                    opened.tools[name] = replace(tool, name=name)
            try:
                yield opened
            except BaseException as error:  # noqa: BLE001 - the nursery would wrap it in a group
                failure = error
            nursery.cancel_scope.cancel()
    finally:
        if failure:
            raise failure


def _name(wanted: str, taken: Mapping[str, Tool]) -> str:
    name = wanted
    while name in taken or not _NAME.fullmatch(name):
        plain = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", wanted)
        name = f"{plain[:55]}_{zlib.crc32(name.encode()):08x}"
    return name
