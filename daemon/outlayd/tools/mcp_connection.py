"""One MCP server, through the SDK. Whatever goes wrong with it stays a line of text.

A local server is first started so that it can load nothing of a project's. If it names a project's
file, or does not start that way, the person is asked, and it is started as it is written.
"""

import os
import re
import shlex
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
from outlayd.routes import tls_context
from outlayd.tools.base import Context, Output, Tool, ToolError, cut_output, parser_of
from outlayd.workspace import processes
from outlayd.workspace.consent import Consent
from outlayd.workspace.person import Person, Question
from outlayd.workspace.trust import LOADERS, SEARCH_PATHS, Trust
from outlayd.workspace.workspace import Workspace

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
        self._directory = str(workspace.directory)
        self._trust = Trust(workspace.guards.homes.own, workspace.environment, self._directory)
        self._project_files: list[str] = []  # what it needs of projects, as far as is known
        self._consent: Consent | None = None  # once it runs them
        self._as_written = False

    async def may_run_project_files(self, person: Person | None) -> bool:
        """Whether it failed for want of them, and may be held again with them."""
        if not self._project_files:
            return False
        if self._workspace.access != "full":
            consent = Consent(self._question(), self._project_files, self._directory, self._trust)
            if not await consent.is_given(person):
                self.problem = (
                    f"skipped: {self.problem}. It may not run the project's files unasked."
                )
                return False
            self._consent = consent
        self._as_written = True
        self.settled = trio.Event()
        self.problem = None
        self._stderr = b""
        return True

    def _question(self) -> Question:
        command = shlex.join(self._command)
        detail = (
            f"{command}\n\nIt is asked about because: {self.problem}.\n"
            "It would run outside the sandbox, and can load code that an agent has written. "
            "You are asked again whenever the project's code has changed."
        )
        summary = f"Let the MCP server {self.name} run the project's code: {command}"
        return Question.of(f"MCP server {self.name}", summary, detail)

    @property
    def _command(self) -> list[str]:
        return [self._config.command or "", *self._config.args]

    async def hold(self) -> None:
        """Keep the connection open until cancelled."""
        try:
            with trio.move_on_after(START_TIMEOUT_S) as starting:
                async with AsyncExitStack() as stack:
                    client = await stack.enter_async_context(await self._client(stack))
                    await self._list_tools(client)
                    self._project_files = []
                    starting.deadline = float("inf")
                    self.settled.set()
                    await trio.sleep_forever()
            self.problem = self._explain(f"no answer in {START_TIMEOUT_S} s")
            self._project_files = []
        except Exception as error:  # noqa: BLE001 - the top of the server's task
            self.problem = self._explain(error)
        self.settled.set()

    async def _client(self, stack: AsyncExitStack) -> Client:
        config = self._config
        environment = self._workspace.environment
        if config.url:
            headers = _expanded(config.headers, environment)
            if not all(value.isascii() and value.isprintable() for value in headers.values()):
                raise ToolError("a header has a line break or a character that is not ASCII")
            timeout = httpx2.Timeout(START_TIMEOUT_S, read=None)
            route = self._workspace.upstream(config.url)
            tls = await trio.to_thread.run_sync(tls_context, route)
            http = httpx2.AsyncClient(
                headers=headers, timeout=timeout, proxy=route.proxy, verify=tls, trust_env=False
            )
            await stack.enter_async_context(http)
            return Client(
                streamable_http_client(
                    config.url, http_client=http, keep_open_on_network_error=True
                )
            )
        launch = await trio.to_thread.run_sync(self._launch)
        server = StdioServerParameters(
            command=launch.command[0],
            args=launch.command[1:],
            env=dict(launch.environment),
            cwd=launch.directory,
        )
        nursery = await stack.enter_async_context(trio.open_nursery())
        reading, writing = os.pipe()
        nursery.start_soon(self._keep_last_words, trio.lowlevel.FdStream(reading))
        return Client(stdio_client(server, stack.enter_context(os.fdopen(writing, "w"))))

    def _launch(self) -> processes.Launch:
        environment = self._workspace.environment
        variables = _expanded(self._config.env, environment)
        if self._as_written:
            unchanging = {"PYTHONDONTWRITEBYTECODE": "1"}  # or running it would end the consent
            variables = {**environment, **unchanging, **variables}
            return processes.approved(self._command, variables, self._directory)
        launch: processes.Launch | processes.RunsProjectFiles
        if self._config.in_project:
            launch = processes.RunsProjectFiles([self._directory])
        else:
            launch = processes.configured_server(
                self._command, variables, self._directory, self._trust
            )
        if isinstance(launch, processes.RunsProjectFiles):
            self._project_files = launch.files
            raise ToolError(f"it runs {launch.files[0]}")
        loading = environment.keys() & (SEARCH_PATHS | LOADERS)
        is_deprived = any(launch.environment.get(name) != environment[name] for name in loading)
        if is_deprived or launch.directory != self._directory:
            self._project_files = [self._directory]
        return launch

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
        if self._consent and not await self._consent.is_given(context.person):
            raise ToolError(f"Not run: the code of MCP server {self.name} has changed unapproved.")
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
