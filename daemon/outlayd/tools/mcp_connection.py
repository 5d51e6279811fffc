"""One MCP server, through the SDK. Whatever goes wrong with it stays a line of text."""

import os
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import httpx2
import msgspec
import trio
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from outlayd.config import VARIABLE, McpConfig
from outlayd.tools import keeper
from outlayd.tools.base import Context, Output, Tool, ToolError, Workspace, cut_output, parser_of

START_TIMEOUT_S = 30
_DESCRIPTION_BYTES_MAX = 2000
_STDERR_BYTES_MAX = 2000


class Connection:
    def __init__(self, name: str, config: McpConfig, workspace: Workspace) -> None:
        self.name = name
        self.settled = trio.Event()  # once `tools` or `problem` is known
        self.tools: list[Tool] = []
        self.problem: str | None = None
        self._config = config
        self._workspace = workspace
        self._stderr = b""

    async def hold(self) -> None:
        """Keep the connection open until cancelled."""
        try:
            with trio.move_on_after(START_TIMEOUT_S) as starting:
                async with AsyncExitStack() as stack:
                    client = await stack.enter_async_context(await self._client(stack))
                    await self._list_tools(client)
                    starting.deadline = float("inf")
                    self.settled.set()
                    await trio.sleep_forever()
            self.problem = self._explain(f"no answer in {START_TIMEOUT_S} s")
        except Exception as error:  # noqa: BLE001 - the top of the server's task
            self.problem = self._explain(error)
        self.settled.set()

    async def _client(self, stack: AsyncExitStack) -> Client:
        config, environment = self._config, self._workspace.environment
        if config.url:
            headers = _expanded(config.headers, environment)
            if not all(value.isascii() and value.isprintable() for value in headers.values()):
                raise ToolError("a header has a line break or a character that is not ASCII")
            timeout = httpx2.Timeout(START_TIMEOUT_S, read=None)
            # In a thread, as it loads the certificates.
            http = await trio.to_thread.run_sync(
                partial(httpx2.AsyncClient, headers=headers, timeout=timeout)
            )
            await stack.enter_async_context(http)
            return Client(
                streamable_http_client(
                    config.url, http_client=http, keep_open_on_network_error=True
                )
            )
        assert config.command
        command, *arguments = keeper.kept([config.command, *config.args])
        server = StdioServerParameters(
            command=command,
            args=arguments,
            env={**environment, **_expanded(config.env, environment)},
            cwd=self._workspace.directory,
        )
        nursery = await stack.enter_async_context(trio.open_nursery())
        reading, writing = os.pipe()
        nursery.start_soon(self._keep_last_words, trio.lowlevel.FdStream(reading))
        return Client(stdio_client(server, stack.enter_context(os.fdopen(writing, "w"))))

    async def _keep_last_words(self, stderr: trio.lowlevel.FdStream) -> None:
        async with stderr:
            async for chunk in stderr:
                self._stderr = (self._stderr + chunk)[-_STDERR_BYTES_MAX:]

    async def _list_tools(self, client: Client) -> None:
        page = await client.list_tools()
        listed = {tool.name: tool for tool in page.tools}
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            listed |= {tool.name: tool for tool in page.tools}
        wanted = set(listed if self._config.tools is None else self._config.tools)
        if missing := wanted - set(listed):
            self.problem = f"it has no tool named {', '.join(sorted(missing))}"
        self.tools = [
            Tool(
                name,
                cut_output(listed[name].description or name, _DESCRIPTION_BYTES_MAX),
                msgspec.Raw(msgspec.json.encode({"properties": {}, **listed[name].input_schema})),
                "command",
                parser_of(dict),
                partial(self._call, client, name),
            )
            for name in sorted(wanted - missing)
        ]

    async def _call(self, client: Client, name: str, context: Context, arguments: Any) -> Output:
        timeout_s = self._config.timeout_s
        with trio.move_on_after(timeout_s):
            try:
                result = await client.call_tool(name, arguments)
            except Exception as error:  # noqa: BLE001 - the SDK's errors have no common base
                raise ToolError(f"MCP server {self.name} failed: {self._explain(error)}") from None
            text = "\n".join(map(_text_of, result.content))
            if not text and result.structured_content is not None:
                text = msgspec.json.encode(result.structured_content).decode()
            if context.exact and len(text.encode(errors="replace")) > context.bytes_max:
                raise ToolError("The result is too large. The tool ran.")
            text = cut_output(text or context.empty("[No output]"), context.bytes_max)
            return Output(text, is_error=result.is_error)
        raise ToolError(f"MCP server {self.name} gave no answer in {timeout_s} s.")

    def _explain(self, cause: BaseException | str) -> str:
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        line = str(cause) or type(cause).__name__
        if said := self._stderr.decode(errors="replace").strip():
            line += f"; it last wrote: {said.splitlines()[-1]}"
        return " ".join(cut_output(line, 500).split())


def _expanded(values: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    def variable(reference: re.Match[str]) -> str:
        if reference[1] not in environment:
            raise ToolError(f"the environment variable {reference[1]} is not set")
        return environment[reference[1]]

    return {key: re.sub(VARIABLE, variable, value) for key, value in values.items()}


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[Link: {uri}]"
        case _:
            return f"[Left out: {block.type} content]"
