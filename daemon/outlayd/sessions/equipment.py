"""What a tree works with, made when its turn comes: its workspace, MCP servers and tools."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd import config
from outlayd.agent.agent import Attendant, Equipment
from outlayd.agent.conversations import Conversations
from outlayd.agent.records import Begun
from outlayd.agent.toolbox import Toolbox
from outlayd.agent.tools.table import table_for
from outlayd.agent.tree import Tree
from outlayd.config import Config
from outlayd.drain import Drain
from outlayd.providers.credentials import Credentials
from outlayd.providers.finder import Finder
from outlayd.providers.keys import key_variables
from outlayd.providers.models import Model
from outlayd.providers.transport import Transport
from outlayd.store.store import Store
from outlayd.tools.base import Context, Tool
from outlayd.tools.instructions import project_instructions
from outlayd.workspace import masks
from outlayd.workspace.configured import Configured
from outlayd.workspace.trust import Trust
from outlayd.workspace.workspace import Workspace, Workspaces


class Outfitter:
    def __init__(
        self, home: Home, store: Store, workspaces: Workspaces, transport: Transport, drain: Drain
    ) -> None:
        self._home = home
        self._store = store
        self._workspaces = workspaces
        self._transport = transport
        self._drain = drain
        self._conversations = Conversations(store)

    @asynccontextmanager
    async def equip(
        self, tree: Tree, directory: str, config_when_sent: Config | None
    ) -> AsyncIterator[Equipment]:
        """`config_when_sent` stands in if config is broken by now. A restart leaves none."""
        settings = self._current_config(tree, config_when_sent)
        person = Attendant(tree, tree.root)
        async with AsyncExitStack() as stack:
            workspace = stack.enter_context(closing(self._workspace(tree, directory, settings)))
            instructions, problems = await project_instructions(
                Context(workspace, tree.root.name, {}, person)
            )
            problems += await self._about_the_notifier(tree, directory, settings)
            of_servers = await _start_servers(tree, workspace, settings, problems, stack)
            for problem in problems:
                tree.notes.add(workspace.masked(problem, person))
            tools = table_for(workspace, of_servers.values(), attended=tree.record.attended)
            yield Equipment(
                toolbox=Toolbox(tools, workspace, tree.record, instructions, self._conversations),
                conversations=self._conversations,
                transport=self._transport,
                drain=self._drain,
                commit=self._store.commit,
                log=self._home.log,
                find_model=partial(self._find_model, tree, directory),
            )

    def _current_config(self, tree: Tree, when_sent: Config | None) -> Config:
        try:
            return config.load(self._home.config)
        except Refusal as refusal:  # work in hand outlives a typo
            if when_sent is None:
                tree.notes.add(f"Going on without MCP servers: {refusal.message}")
            return when_sent or Config()

    def _workspace(self, tree: Tree, directory: str, settings: Config) -> Workspace:
        record = tree.record
        keyring = tree.spender.keyring
        key_names = key_variables(settings).union(record.key_variables)

        def keys() -> dict[str, str]:
            present = key_names.intersection(keyring.variables)
            names = {keyring.variables[name].strip(): name for name in present}
            names |= dict.fromkeys(keyring.keys, "API_KEY")
            return {key: name for key, name in names.items() if masks.is_distinctive(key)}

        return self._workspaces.open(
            record.session,
            Path(directory),
            record.access,
            keyring.variables_without_keys(key_names),
            sandboxed=record.sandboxed,
            settings=record.sandbox,
            upstream=keyring.route_to,
            keys=keys,
        )

    async def _about_the_notifier(self, tree: Tree, directory: str, settings: Config) -> list[str]:
        if not settings.notify_command:
            return []
        trust = Trust(self._home, tree.record.environment, directory)
        command = await trio.to_thread.run_sync(Configured, settings.notify_command, trust)
        return [f"notify_command: {command.caveat}"] if command.caveat else []

    async def _find_model(self, tree: Tree, directory: str, name: str) -> tuple[Model, Credentials]:
        """An agent may choose only among the providers and models that the person has chosen."""
        settings = config.load(self._home.config)
        providers = {model.provider for model in tree.record.models.values()}
        if name.partition("/")[0] not in providers and name not in settings.models:
            raise Refusal("no_model", "the user has not chosen its provider")
        variables = tree.spender.keyring.variables
        return await Finder(self._home, settings, variables, directory).resolve(name)


async def _start_servers(
    tree: Tree, workspace: Workspace, settings: Config, problems: list[str], stack: AsyncExitStack
) -> Mapping[str, Tool]:
    """The tools of the MCP servers that start. The others add to `problems`."""
    # A tree that is resumed asks nothing here, as its runs may have questions of their own open.
    may_ask = not isinstance(tree.record.stage, Begun)
    tools: Mapping[str, Tool] = {}
    if settings.mcp:
        from outlayd.tools.mcp import open_servers

        person = Attendant(tree, tree.root) if may_ask else None
        try:
            servers = await stack.enter_async_context(open_servers(settings.mcp, workspace, person))
            tools = servers.tools
            problems += servers.problems
        except Refusal as refusal:
            problems.append(refusal.message)
    if may_ask:
        tree.approvals.forget(tree.root.id)
    return tools
