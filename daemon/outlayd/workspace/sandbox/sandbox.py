"""One prompt's sandbox.

Each command gets a bubblewrap of its own, inside namespaces that the session's commands share:

- `layout` decides what it can see and change, and `mounts` tells bubblewrap.
- `variables` has its environment, and `toolchains` finds what it needs of the home folder.
- `shared` keeps the session's /tmp and loopback.
- `init` is its first process, which bounds it and bars Unix sockets.
- `network` is its only way out, and `hosts` decides who may use it.
"""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

import trio

from outlayd.config import SandboxConfig
from outlayd.workspace import homes
from outlayd.workspace.guards import Guards
from outlayd.workspace.project.survey import Findings
from outlayd.workspace.sandbox import bubblewrap, network, variables
from outlayd.workspace.sandbox.hosts import Hosts, Upstream
from outlayd.workspace.sandbox.layout import Planner
from outlayd.workspace.sandbox.shared import Space, Spaces
from outlayd.workspace.trust import Trust

_PROXY_ADDRESS = ("127.0.0.1", 0)


class Sandbox:
    """Nothing is set up until its first command. `close` it when the prompt ends."""

    def __init__(
        self,
        session: int,
        guards: Guards,
        trust: Trust,
        settings: SandboxConfig,
        upstream: Upstream,
        spaces: Spaces,
        nursery: trio.Nursery,
    ) -> None:
        self.hosts = Hosts(settings.sites, upstream)
        self._session = session
        self._guards = guards
        self._trust = trust
        self._variables = variables.in_sandbox(trust.environment, settings.pass_env)
        self._spaces = spaces
        self._nursery = nursery
        self._making_space = trio.Lock()
        self._space: Space | None = None
        self._planner: Planner | None = None
        self._unserved_ports = network.local_addresses(settings.sites)
        self._port_tasks: list[trio.CancelScope] = []

    @asynccontextmanager
    async def running(
        self,
        command: Sequence[str],
        more_variables: Mapping[str, str],
        findings: Findings,
        allowed_kinds: Collection[str],
    ) -> AsyncIterator[tuple[bubblewrap.Started, trio.SocketListener]]:
        """The command at work, and the listener of its proxy, for the caller to serve."""
        space = await self.space()
        planner = self._planner or await trio.to_thread.run_sync(Planner, self._guards, self._trust)
        self._planner = planner
        layout, forbidden = await trio.to_thread.run_sync(planner.plan, findings, allowed_kinds)
        ports = self._unserved_ports
        families = [network.family_of(address) for address, _ in (_PROXY_ADDRESS, *ports)]
        async with bubblewrap.started(space, layout, families) as started:
            if self._unserved_ports:  # a command that started beside this one may have been first
                self._unserved_ports = []
                for fresh, address in zip(started.sockets[1:], ports, strict=True):
                    self._serve_port(network.listen(fresh, address))
            proxy = network.listen(started.sockets[0], _PROXY_ADDRESS)
            for fresh in started.sockets:
                fresh.close()
            with proxy.socket:
                through_proxy = variables.through_proxy(proxy.socket.getsockname()[1])
                place = {"PWD": layout.directory}
                environment = {**self._variables, **through_proxy, **place, **more_variables}
                await started.run(command, environment, forbidden)
                yield started, proxy

    async def space(self) -> Space:
        """The session's namespaces. Making them is mostly waiting, so a caller may begin early."""
        async with self._making_space:
            if self._space is None:
                self._space = self._spaces.take(self._session)
            if self._space is None:
                self._space = await Space.make(homes.empty_folder(self._trust.home))
            return self._space

    def _serve_port(self, listener: trio.SocketListener) -> None:
        scope = trio.CancelScope()
        self._port_tasks.append(scope)

        async def serve() -> None:
            with scope:
                await network.serve_port(listener)

        self._nursery.start_soon(serve)

    def close(self) -> None:
        for scope in self._port_tasks:
            scope.cancel()
        if self._space:
            self._spaces.keep(self._session, self._space)
