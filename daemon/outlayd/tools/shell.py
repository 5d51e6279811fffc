"""shell: one command, in the sandbox or not, with its time and its output bounded."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio
from msgspec import Struct

from outlay_protocol.errors import Refusal
from outlayd.tools import paths
from outlayd.tools.base import Context, Output, ToolError, printable
from outlayd.tools.oversight import overseen
from outlayd.workspace import keeper, processes
from outlayd.workspace.project.survey import Findings
from outlayd.workspace.sandbox import network, variables
from outlayd.workspace.sandbox.hosts import Gate
from outlayd.workspace.sandbox.sandbox import Sandbox
from outlayd.workspace.workspace import Workspace

TIMEOUT_S = 120
TIMEOUT_S_MAX = 3600
_COMMAND_BYTES_MAX = 100_000  # Linux takes no argument over 128 KiB
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MET_A_GUARD = re.compile("Read-only file system|Device or resource busy")
_PARTIAL_CHECKOUT = re.compile(
    r"unable to (unlink old|create file) .{0,4096}: Read-only file system"
)
_GUARDS = (
    "The sandbox lets commands change only the session's directory. There it protects withheld "
    "files and their folders, and git's config, hooks, submodules and list of work trees."
)


class Shell(Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    timeout_s: int | None = None
    unsandboxed: bool | None = None
    ask_for: str | None = None  # a withheld file

    def __post_init__(self) -> None:
        if not self.command.strip() or "\0" in self.command:
            raise ValueError("the command is empty or has a NUL character")
        if len(self.command.encode()) > _COMMAND_BYTES_MAX:
            raise ValueError("the command is too long; put it in a file")
        if self.timeout_s is not None and not 1 <= self.timeout_s <= TIMEOUT_S_MAX:
            raise ValueError(f"timeout_s is in seconds, from 1 to {TIMEOUT_S_MAX}")


class HeadAndTail:
    """Both ends of a stream of any length."""

    def __init__(self, bytes_max: int) -> None:
        self._head_bytes = bytes_max // 3
        self._tail_bytes = bytes_max - self._head_bytes  # the verdict usually comes last
        self.head = bytearray()
        self.tail = bytearray()
        self.left_out = 0

    def add(self, chunk: bytes | bytearray) -> None:
        room = self._head_bytes - len(self.head)
        self.head += chunk[:room]
        self.tail += chunk[room:]
        excess = max(0, len(self.tail) - self._tail_bytes)
        del self.tail[:excess]
        self.left_out += excess

    def text(self) -> str:
        gap = f"\n[Cut: {self.left_out} bytes]\n".encode() if self.left_out else b""
        # "?" takes one byte, so that binary output stays within the bound.
        text = (self.head + gap + self.tail).decode(errors="surrogateescape")
        return _COLOURS.sub("", text.encode(errors="replace").decode().replace("\0", "?"))


def is_sandboxed(workspace: Workspace, arguments: Shell) -> bool:
    if workspace.access == "full" or arguments.unsandboxed:
        return False
    # Only `ask` does without one, where a person approves the command knowing that.
    return workspace.access != "ask" or workspace.sandbox is not None


async def shell(context: Context, arguments: Shell) -> Output:
    workspace = context.workspace
    sandboxed = is_sandboxed(workspace, arguments)
    command = _Command(context, arguments)
    try:
        with paths.explained(str(workspace.directory)):
            workspace.directory.stat()
            await (command.run_inside() if sandboxed else command.run_outside())
    except Refusal as refusal:
        raise ToolError(printable(refusal.message)) from None
    return command.result()


class _Command:
    def __init__(self, context: Context, arguments: Shell) -> None:
        self._context = context
        self._text = arguments.command
        shell_program = processes.system_program("bash") or "/bin/sh"
        self._words = [shell_program, "-c", variables.without_editors(arguments.command)]
        self._variables = {"OUTLAY_RUN": context.run}
        self._timeout_s = arguments.timeout_s or TIMEOUT_S
        self._timer = trio.CancelScope()
        self._output = HeadAndTail(context.bytes_max)
        self._status: int | None = None  # it stays None after a time-out
        self.remarks: list[str] = []

    async def run_outside(self) -> None:
        workspace = self._context.workspace
        environment = {
            **workspace.environment,
            **variables.never_waiting(str(variables.NO_EDITOR)),
            **self._variables,
        }
        launch = processes.approved(self._words, environment, str(workspace.directory))

        async def end() -> None:
            process.terminate()
            with trio.move_on_after(keeper.GIVE_UP_S + 1):
                await process.wait()

        streams = {"stdout": processes.PIPE, "stderr": processes.STDOUT}
        async with (
            overseen(self._context, self._text, self.remarks, sandboxed=False),
            processes.running(launch, pass_fds=(), **streams) as process,
        ):
            await self._follow(process, end)

    async def run_inside(self) -> None:
        sandbox = self._context.workspace.sandbox
        if sandbox is None:
            raise ToolError("There is no sandbox on this machine, so the command was not run.")
        async with _nursery() as preparing:
            preparing.start_soon(sandbox.space)  # while the project is surveyed
            async with overseen(
                self._context, self._text, self.remarks, sandboxed=True
            ) as findings:
                await self._run_in(sandbox, findings)

    async def _run_in(self, sandbox: Sandbox, findings: Findings) -> None:
        person = self._context.person
        running = sandbox.running(self._words, self._variables, findings, person.allowed_kinds)
        async with _nursery() as asking:
            gate = Gate(sandbox.hosts, person, self._text, self._timer, asking)
            async with running as (started, proxy), trio.open_nursery() as serving:
                serving.start_soon(network.serve_proxy, proxy, gate.pass_to)
                await self._follow(started.process, started.end)
                gate.close()
                serving.cancel_scope.cancel()
        self.remarks += gate.remarks.values()
        self._explain_guards()

    def _explain_guards(self) -> None:
        """The system's words do not say that the sandbox is the cause."""
        output = self._output.text()
        if _MET_A_GUARD.search(output):
            self.remarks.append(_GUARDS)
        if _PARTIAL_CHECKOUT.search(output):
            self._context.person.note(
                "git could not change files outside the session's directory, so some may not match "
                "the current branch. See git status."
            )

    async def _follow(self, process: trio.Process, end: Callable[[], Awaitable[None]]) -> None:
        async def collect() -> None:
            assert process.stdout
            async for chunk in process.stdout:
                self._output.add(chunk)

        self._timer.deadline = trio.current_time() + self._timeout_s
        try:
            with self._timer:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(collect)
                    self._status = await process.wait()
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await end()
                with trio.move_on_after(0.5):  # a process that escaped may hold the pipe open
                    await collect()

    def result(self) -> Output:
        context = self._context
        output = self._output
        status = self._status
        if context.exact and status == 0:
            return Output(context.cut("The command ran.") if output.left_out else output.text())
        ending = (
            f"Timed out after {self._timeout_s} s" if status is None else f"Exit status {status}"
        )
        lines = [output.text().rstrip(), *(f"[{remark}]" for remark in (*self.remarks, ending))]
        return Output("\n".join(lines).lstrip("\n"), is_error=status != 0)


@asynccontextmanager
async def _nursery() -> AsyncIterator[trio.Nursery]:
    """A refusal to start the command comes out as it is, and not in a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except* (Refusal, OSError) as group:
        raise group.exceptions[0] from None
