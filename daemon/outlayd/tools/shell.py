"""shell: one command under a keeper, in the sandbox or not, with its output bounded."""

import re
from contextlib import ExitStack

import trio
from msgspec import Struct

from outlayd.tools import paths, sandbox
from outlayd.tools.base import Context, Output, Workspace
from outlayd.workspace import keeper, processes

TIMEOUT_S = 120
TIMEOUT_S_MAX = 3600
_COMMAND_BYTES_MAX = 100_000  # Linux takes no argument over 128 KiB
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Shell(Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    timeout_s: int | None = None
    unsandboxed: bool | None = None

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
        self.head, self.tail = bytearray(), bytearray()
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


async def is_sandboxed(workspace: Workspace, arguments: Shell) -> bool:
    if workspace.access == "full" or arguments.unsandboxed:
        return False
    # Only `ask` does without one, where a person approves the command knowing that.
    return workspace.access != "ask" or await sandbox.available()


async def shell(context: Context, arguments: Shell) -> Output:
    workspace = context.workspace
    command = [processes.system_program("bash") or "/bin/sh", "-c", arguments.command]
    timeout_s = arguments.timeout_s or TIMEOUT_S
    output = HeadAndTail(context.bytes_max)
    with paths.explained(str(workspace.directory)), ExitStack() as stack:
        fds: list[int] = []
        environment = {**workspace.environment, "OUTLAY_RUN": context.run}
        if await is_sandboxed(workspace, arguments):
            prepared = sandbox.prepared(workspace)
            prefix, fds = await trio.to_thread.run_sync(stack.enter_context, prepared)
            # The keeper and bubblewrap run outside, and must load nothing by these variables.
            inside = [word for pair in environment.items() for word in ("--setenv", *pair)]
            command = [prefix[0], *inside, *prefix[1:], *command]
            environment = {}
        launch = processes.approved(command, environment, str(workspace.directory))
        status = await _run(launch, fds, timeout_s, output)
    if context.exact and status == 0:
        return Output(context.cut("The command ran.") if output.left_out else output.text())
    ending = f"[Timed out after {timeout_s} s]" if status is None else f"[Exit status {status}]"
    return Output(f"{output.text().rstrip()}\n{ending}".lstrip("\n"), is_error=status != 0)


async def _run(
    launch: processes.Launch, fds: list[int], timeout_s: int, output: HeadAndTail
) -> int | None:
    """The exit status, or None after a time-out."""

    async def collect() -> None:
        assert process.stdout
        async for chunk in process.stdout:
            output.add(chunk)

    status = None
    streams = {"stdout": processes.PIPE, "stderr": processes.STDOUT}
    async with processes.running(launch, pass_fds=fds, **streams) as process:
        try:
            with trio.move_on_after(timeout_s):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(collect)
                    status = await process.wait()
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                process.terminate()
                with trio.move_on_after(keeper.GIVE_UP_S + 1):
                    await process.wait()
                with trio.move_on_after(0.5):  # a process that escaped may hold the pipe open
                    await collect()
    return status
