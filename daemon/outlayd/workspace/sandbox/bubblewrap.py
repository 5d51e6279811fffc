"""Starting one command under bubblewrap, and whether that can be done on this machine."""

import marshal
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd.workspace import homes, paths, processes
from outlayd.workspace.project.project import Project
from outlayd.workspace.project.secrets import Secrets
from outlayd.workspace.sandbox import shared
from outlayd.workspace.sandbox.mounts import Layout, Mounts
from outlayd.workspace.sandbox.shared import Space
from outlayd.workspace.sandbox.toolchains import Toolchains
from outlayd.workspace.sandbox.variables import CACHES, NO_EDITOR, OWN_FILES
from outlayd.workspace.trust import Trust

PROCESSES_MAX = 2000
_ENDING_S_MAX = 10  # for the kernel to take the memory of a runaway back
_ISOLATED = ("--unshare-all", "--share-net", "--as-pid-1", "--new-session", "--cap-drop", "ALL")
_INIT = f"{OWN_FILES}/init.pyc"
_PYTHON = os.path.realpath(sys.executable)
# Only root can read these, and so could a command if the person is root.
_ROOTS_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")

_has_worked = False


def memory_bytes_max() -> int:
    return shared.memory_bytes() // 2


@cache
def can_bar_sockets() -> bool:
    from outlayd.workspace.sandbox import init

    return init.kernel_can_bar_sockets()


@cache
def _own_files() -> dict[str, bytes]:
    code = compile(Path(__file__).with_name("init.py").read_bytes(), "init.py", "exec", optimize=2)
    compiled = MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
    return {_INIT: compiled, f"{OWN_FILES}/{NO_EDITOR.name}": NO_EDITOR.read_bytes()}


def base_layout(trust: Trust, top: str) -> Layout:
    """The system, the toolchains and the project, all read-only. This blocks."""
    found = Toolchains(trust, top, _PYTHON)
    named_home = paths.home_folder(trust.environment)
    home = os.path.realpath(named_home)
    covered = found.tokens.union(path for path in _ROOTS_SECRETS if os.getuid() == 0)
    return Layout(
        directory=top,
        home=home,
        shown=found.shown | {top},
        covered=dict.fromkeys(covered, b""),
        links=found.links
        | {link: os.readlink(link) for link in paths.links_on_the_way(named_home)},
        files=dict(_own_files()),
    )


@dataclass
class Started:
    """A sandbox whose first process waits for its command."""

    process: trio.Process
    sockets: list[socket.socket]  # of the sandbox's network, and not yet bound
    _channel: trio.SocketStream
    _orders: dict[str, object]

    async def run(
        self, command: Sequence[str], variables: Mapping[str, str], forbidden: Sequence[str] = ()
    ) -> None:
        """The command is ended if it creates one of the `forbidden` paths."""
        orders = {"command": list(command), "variables": dict(variables)}
        with suppress(trio.BrokenResourceError):  # its exit status will tell
            await self._channel.send_all(
                marshal.dumps(self._orders | orders | {"forbidden": list(forbidden)})
            )

    async def end(self) -> None:
        with trio.move_on_after(_ENDING_S_MAX, shield=True):
            await self._channel.aclose()
            await self.process.wait()


@asynccontextmanager
async def started(
    space: Space,
    layout: Layout,
    socket_families: Sequence[int] = (),
    *,
    stdin: int = processes.DEVNULL,
    stdout: int = processes.PIPE,
    stderr: int = processes.STDOUT,
) -> AsyncIterator[Started]:
    """Leaving the block ends all that runs in it."""
    ours, theirs = socket.socketpair()
    channel = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
    async with channel, AsyncExitStack() as running:
        with theirs, ExitStack() as descriptors:
            mounts = await trio.to_thread.run_sync(Mounts, layout, space, descriptors)
            command, namespaces = space.entering()
            command += [shared.program("bwrap", "bubblewrap"), *_ISOLATED, *mounts.options]
            command += ["--chdir", layout.directory, _PYTHON, "-I", "-S", _INIT]
            command += [str(int(number)) for number in (theirs.fileno(), *socket_families)]
            fds = [*namespaces, *mounts.fds, theirs.fileno()]
            process = await running.enter_async_context(
                processes.running(
                    processes.own(command),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=fds,
                )
            )
        await trio.lowlevel.wait_readable(ours)
        greeting, fds, _, _ = socket.recv_fds(ours, 1, len(socket_families))
        sockets = [running.enter_context(socket.socket(fileno=fd)) for fd in fds]
        if not greeting:
            raise shared.failure(
                bytes(await process.stdout.receive_some()) if process.stdout else b""
            )
        disks = [layout.directory] if layout.lets_write(layout.directory) else []
        if layout.caches:  # they are on the disk that has the daemon's database
            disks.append(CACHES)
        orders = {
            "processes_max": PROCESSES_MAX,
            "memory_bytes_max": memory_bytes_max(),
            "temporary": ["/tmp"] if layout.shows(layout.home) else ["/tmp", layout.home],
            "disks": disks,
            "watched": mounts.watched,
            "bar_sockets": can_bar_sockets(),
        }
        sandbox = Started(process, sockets, channel, orders)
        try:
            yield sandbox
        finally:
            await sandbox.end()


@asynccontextmanager
async def apart(
    command: Sequence[str],
    variables: Mapping[str, str],
    trust: Trust,
    top: str,
    stdin: int,
    stdout: int,
) -> AsyncIterator[trio.Process]:
    """A command of no session. It can read the project at `top`, and change or reach nothing."""
    layout = await trio.to_thread.run_sync(_layout_apart, trust, top)
    with closing(await Space.make(homes.empty_folder(trust.home))) as space:
        async with started(
            space, layout, stdin=stdin, stdout=stdout, stderr=processes.DEVNULL
        ) as sandbox:
            await sandbox.run(command, variables)
            yield sandbox.process


def _layout_apart(trust: Trust, top: str) -> Layout:
    layout = base_layout(trust, top)
    findings = Project(top).survey()
    withheld = Secrets(trust.home).withheld(findings.notable)
    private = homes.Homes(trust.home, trust.environment).private_paths()
    layout.covered |= dict.fromkeys((*withheld, *findings.closed, *private), b"")
    return layout


async def check(home: Home) -> None:
    """Raises Refusal, with the remedy, unless a command can run in the sandbox.

    bubblewrap can be installed and yet not work. A failure is tried again, as it may be mended.
    """
    global _has_worked
    if _has_worked:
        return
    if sys.platform != "linux":
        raise Refusal("no_sandbox", "the sandbox needs Linux")
    layout = await trio.to_thread.run_sync(base_layout, Trust(home, {}), "/etc")
    with closing(await Space.make(homes.empty_folder(home))) as space:
        async with started(space, layout) as sandbox:
            await sandbox.run(["/bin/sh", "-c", ":"], {})
            assert sandbox.process.stdout
            if await sandbox.process.wait():
                raise shared.failure(bytes(await sandbox.process.stdout.receive_some()))
    _has_worked = True
