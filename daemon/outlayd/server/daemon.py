"""The daemon's life: resume what was live, serve, drain, and stop."""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress

import structlog
import trio

from outlay_protocol import __version__
from outlay_protocol.commands import PROTOCOL, REVISION, SCHEMA_ID
from outlay_protocol.errors import Refusal
from outlay_protocol.framing import Error, Hello, line
from outlay_protocol.paths import Home
from outlayd import config
from outlayd.runs.host import Host
from outlayd.runs.sessions import Sessions
from outlayd.schedules.scheduler import Scheduler
from outlayd.server.connection import Connection
from outlayd.server.dispatch import Dispatcher
from outlayd.store.store import Store
from outlayd.workspace import homes

DRAIN_S = 60
COMMANDS_DRAIN_S = 3
DRAIN_POLL_S = 0.02
LAST_COMMIT_S = 10
CONNECTIONS_MAX = 512


class Daemon:
    """The caller holds the home's lock. Cancelling `serve` is a crash, and loses nothing."""

    def __init__(self, home: Home, environment: Mapping[str, str]) -> None:
        self._home, self._environment = home, environment
        self.hello = Hello(PROTOCOL, REVISION, SCHEMA_ID, __version__, os.getpid())
        self.stopping = trio.Event()
        self.restarting = False
        self._connections = 0
        self._store = Store(home.database)

    def shut_down(self, *, restarting: bool = False) -> None:
        self.restarting |= restarting
        self.sessions.host.draining = True
        self.sessions.host.ledger.rules.stop_admitting()
        self.stopping.set()

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        store = self._store
        with closing(store), ExitStack() as at_the_end:
            async with trio.open_nursery() as writing:
                writing.start_soon(store.writer.run)
                async with trio.open_nursery() as work:
                    host = Host(self._home, store, self._environment, work)
                    at_the_end.callback(host.workspaces.spaces.close)
                    with suppress(Refusal):  # the next prompt will say what is wrong with it
                        host.ledger.set_slots(config.load(self._home.config).parallel)
                    self.sessions, self.dispatcher = Sessions(host), Dispatcher(host)
                    homes.register(self._home)
                    self.sessions.remember_earlier_projects()
                    self.sessions.resume_all()
                    self.scheduler = Scheduler(self.sessions)
                    work.start_soon(self.scheduler.run)
                    work.start_soon(host.notifier.run)
                    listener = trio.SocketListener(await self._listen())
                    await work.start(trio.serve_listeners, self._serve_client, [listener])
                    task_status.started()
                    await self.stopping.wait()
                    await self._drain(host)
                    work.cancel_scope.cancel()
                host.transport.close()
                with trio.move_on_after(LAST_COMMIT_S):
                    await store.commit_unless_stuck()
                writing.cancel_scope.cancel()

    async def _listen(self) -> trio.socket.SocketType:
        path = self._home.socket
        path.unlink(missing_ok=True)
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(str(path))
        path.chmod(0o600)
        listening.listen(CONNECTIONS_MAX)
        return listening

    async def _drain(self, host: Host) -> None:
        """A restart lets commands finish too. Who stops the daemon wants its processes gone."""
        for scope in () if self.restarting else host.acting:
            scope.relative_deadline = COMMANDS_DRAIN_S
        with trio.move_on_after(DRAIN_S):
            await trio.sleep(DRAIN_POLL_S)  # lets the news reach clients
            while host.ledger.rules.in_flight or host.acting:
                if host.store.writer.trouble and not await host.store.commit_unless_stuck():
                    return  # what they bring could not be stored
                await trio.sleep(DRAIN_POLL_S)

    async def _serve_client(self, stream: trio.SocketStream) -> None:
        self._connections += 1
        try:
            if self._connections > CONNECTIONS_MAX:
                busy = f"the daemon already has {CONNECTIONS_MAX} connections"
                await stream.send_all(line(Error(None, "limit_reached", busy)))
            else:
                await Connection(self, stream).serve()
        except Exception:  # noqa: BLE001 - the top of a task
            structlog.get_logger().exception("connection failed")
        finally:
            self._connections -= 1
