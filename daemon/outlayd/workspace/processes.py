"""The one module that starts processes, and the rule that they all follow.

Nothing that an agent or a cloned project could have written runs outside the sandbox unasked. So a
process is started from a `Launch`, and a `Launch` is of one of three kinds:

- `own`: one of Outlay's tools. It is named by a path in the installation or the system, and gets no
  variable by which it could load other code.
- `configured`: a command in the person's config. It is read first, and gets their variables less
  all that leads into a project.
- `approved`: one that the person has allowed to run as it is written.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import NamedTuple

import trio

from outlay_protocol import installation
from outlayd.workspace import homes, keeper
from outlayd.workspace.command_lines import Reading, variables_in
from outlayd.workspace.trust import LOADERS, SEARCH_PATHS, Trust

PIPE = subprocess.PIPE
DEVNULL = subprocess.DEVNULL
STDOUT = subprocess.STDOUT
# git runs what a repository's config names. These outrank that config.
GIT_RUNS_NOTHING = {
    "GIT_CONFIG_PARAMETERS": (
        "'core.fsmonitor=false' 'core.hooksPath=/dev/null' 'safe.bareRepository=explicit'"
    ),
    "GIT_NO_LAZY_FETCH": "1",
}


class Launch(NamedTuple):
    command: list[str]
    environment: Mapping[str, str]
    directory: str = "/"


class RunsProjectFiles(NamedTuple):
    """Why a command in the person's config cannot start unasked."""

    files: list[str]


def system_program(name: str) -> str | None:
    found = shutil.which(name, path=installation.SYSTEM_PATH)
    return found and os.path.realpath(found)


@cache
def installed_program(distribution: str, name: str) -> str | None:
    """Where the installer put it, which need not be on anyone's PATH."""
    from importlib import metadata  # slow to import, and many daemons never need it

    for package in metadata.distributions(name=distribution):
        for file in package.files or ():
            if file.name == name:
                return os.path.abspath(file.locate())
    return None


def own(command: Sequence[str], variables: Mapping[str, str] = {}, directory: str = "/") -> Launch:
    assert os.path.isabs(command[0])
    libraries = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    return Launch(
        list(command), installation.python_environment({**libraries, **variables}), directory
    )


def own_module(module: str) -> Launch:
    return own(installation.python_command(module))


def configured(text: str, trust: Trust) -> Launch | RunsProjectFiles:
    """A line of shell, such as `api_key_command`."""
    command = ["/bin/sh", "-c", text]
    environment = trust.safe_environment(variables_in(text))
    if files := Reading(command, "/", environment, trust).project_files:
        return RunsProjectFiles(files)
    return Launch(command, environment)


def configured_server(
    command: Sequence[str], variables: Mapping[str, str], directory: str, trust: Trust
) -> Launch | RunsProjectFiles:
    """A program that works on a project, such as an MCP server.

    It starts in the project's directory, unless it would look for code there. Then it starts in an
    empty folder, and is given the full paths of whatever it names in the project.
    """
    loading = [f"{name}={variables[name]}" for name in variables.keys() & (SEARCH_PATHS | LOADERS)]
    environment = trust.safe_environment(variables_in(" ".join(command))) | GIT_RUNS_NOTHING
    reading = Reading(["env", *loading, *command], directory, {**environment, **variables}, trust)
    if reading.project_files:
        return RunsProjectFiles(reading.project_files)
    if not reading.looks_in_directory:
        return _kept(command, {**environment, **variables, "PWD": directory}, directory)
    if reading.needs_directory:
        return RunsProjectFiles([directory])

    def in_full(word: str) -> str:
        option, equals, value = word.rpartition("=")
        path = os.path.normpath(os.path.join(directory, value))
        is_relative_path = value.startswith(".") or "/" in value[1:] or option.startswith("-")
        return f"{option}{equals}{path}" if is_relative_path and os.path.exists(path) else word

    environment |= {name: in_full(value) for name, value in variables.items()}
    elsewhere = str(homes.empty_folder(trust.home))
    if trust.project_with(elsewhere):  # launchers look in the folders above, too
        elsewhere = "/"
    return _kept(list(map(in_full, command)), environment, elsewhere)


def approved(command: Sequence[str], environment: Mapping[str, str], directory: str) -> Launch:
    return _kept(command, {**environment, "PWD": directory}, directory)


def _kept(command: Sequence[str], environment: Mapping[str, str], directory: str) -> Launch:
    under_keeper = [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid()), *command]
    return Launch(under_keeper, environment, directory)


@asynccontextmanager
async def running(
    launch: Launch,
    *,
    stdin: int = DEVNULL,
    stdout: int = DEVNULL,
    stderr: int = DEVNULL,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[trio.Process]:
    """If it still runs when the block is left, it is killed with its process group."""
    process = await trio.lowlevel.open_process(
        launch.command,
        cwd=launch.directory,
        env=launch.environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        start_new_session=True,  # it has no terminal, and a Ctrl-C for the daemon spares it
    )
    try:
        yield process
    finally:
        with trio.CancelScope(shield=True):
            if process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()


def complete(
    launch: Launch, *, stdin: bytes = b"", timeout_s: float, pass_fds: Sequence[int] = ()
) -> "subprocess.CompletedProcess[bytes]":
    """Run it to its end. This blocks. One that cannot start, or is too slow, has status 127."""
    try:
        return subprocess.run(
            launch.command,
            cwd=launch.directory,
            env=launch.environment,
            input=stdin,
            capture_output=True,
            pass_fds=pass_fds,
            timeout=timeout_s,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(launch.command, 127, b"", str(error).encode())
