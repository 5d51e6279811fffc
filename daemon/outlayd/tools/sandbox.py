"""The bubblewrap sandbox: the machine read-only, the session's directory writable, no network.

Mounts go on in order, and a later one covers an earlier: what is open, what is read-only, what is
hidden. A mount point cannot be renamed, but the folder above it can, so every folder between the
directory and a guarded path is made a mount point too.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import trio

from outlay_protocol.installation import SYSTEM_PATH
from outlayd.tools import paths
from outlayd.tools.base import ToolError, Workspace
from outlayd.workspace import processes
from outlayd.workspace.paths import UNFOLLOWED, links_on_the_way, open_regular, parent_of, within

_ISOLATED = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_MACHINE = {"/": ["--ro-bind", "/", "/"], "/dev": ["--dev", "/dev"], "/proc": ["--proc", "/proc"]}
_PRIVATE = ("/tmp", "/var/tmp", "/run")  # where sockets are, which a read-only mount leaves open


async def available() -> bool:
    return await trio.to_thread.run_sync(_bubblewrap) is not None


@cache
def _bubblewrap() -> str | None:
    """It can be installed and yet not work, as in containers that forbid user namespaces."""
    if not (program := processes.system_program("bwrap")):
        return None
    fd = os.open("/etc", os.O_RDONLY)
    mounts = _in_order(_MACHINE | {"/etc": ["--ro-bind-fd", str(fd), "/etc"]})
    trial = [program, *_ISOLATED, *mounts, "/bin/sh", "-c", ":"]
    failed = processes.complete(processes.own(trial), pass_fds=[fd], timeout_s=30).returncode
    os.close(fd)
    return None if failed else program


@contextmanager
def prepared(workspace: Workspace) -> Iterator[tuple[list[str], list[int]]]:
    """What to put before a command to run it in the sandbox, and the descriptors to pass it."""
    if not (program := _bubblewrap()):
        raise ToolError("There is no sandbox on this machine, so the command was not run.")
    directory = paths.resolve(workspace, ".")
    fds: list[int] = []
    with ExitStack() as stack, _git_kept_in_place(workspace):

        def held(path: Path) -> str:
            # By name, another command could swap it for a link before bubblewrap mounts it.
            with parent_of(str(path)) as folder:
                fds.append(os.open(path.name, UNFOLLOWED, dir_fd=folder))
            stack.callback(os.close, fds[-1])
            if stat.S_ISLNK(os.fstat(fds[-1]).st_mode):
                raise ToolError(f"{path} is a link that leads nowhere, so nothing was run.")
            return str(fds[-1])

        options = [*_ISOLATED, *_opened(workspace), *_guarded(workspace, held)]
        yield [program, *options, "--chdir", directory, "--"], fds


@contextmanager
def _git_kept_in_place(workspace: Workspace) -> Iterator[None]:
    """Remove a new .git/commondir, which would have git take its config and hooks from elsewhere.

    A file that does not exist yet cannot be made read-only.
    """
    pointer = str(workspace.directory / ".git/commondir")
    existed = os.path.lexists(pointer)
    try:
        yield
    finally:
        if not existed:
            with suppress(OSError), parent_of(pointer) as git:
                os.unlink("commondir", dir_fd=git)


def _in_order(mounts: dict[str, list[str]]) -> list[str]:
    """Outer folders first, so that none covers a mount inside it."""
    return [word for path in sorted(mounts) for word in mounts[path]]


def _opened(workspace: Workspace) -> list[str]:
    """The machine, the private folders, what they would cover but is needed, and the directory."""
    directory, environment = str(workspace.directory), workspace.environment

    def reals(*named: str | None) -> list[str]:
        return [os.path.realpath(path) for path in named if path and os.path.isabs(path)]

    private = [p for p in reals(*_PRIVATE, environment.get("XDG_RUNTIME_DIR")) if os.path.isdir(p)]

    def covered(path: str) -> bool:
        return path not in private and any(within(path, folder) for folder in private)

    # Version managers put links under /run on the PATH, to folders elsewhere.
    search_path = [
        os.path.realpath(entry) if covered(entry) else entry
        for entry in environment.get("PATH", SYSTEM_PATH).split(":")
    ]
    venvs = [os.path.dirname(p) for p in search_path if os.path.exists(f"{p}/../pyvenv.cfg")]
    mounts = _MACHINE | {folder: ["--tmpfs", folder] for folder in private}
    for kept in reals(environment.get("HOME"), *venvs, *search_path, *_repositories(workspace)):
        if covered(kept) and not within(kept, directory):
            mounts[kept] = ["--ro-bind-try", kept, kept]
    mounts[directory] = ["--bind", directory, directory]
    return [
        *_in_order(mounts),
        *("--setenv", "PATH", ":".join(search_path)),
        *("--setenv", "TMPDIR", "/tmp"),
        *("--setenv", "XDG_CACHE_HOME", "/tmp/cache"),  # go and uv fail if they cannot write it
    ]


def _repositories(workspace: Workspace) -> Iterator[str]:
    """The work trees that the directory is in, and the repository of any that is a linked one."""
    directory = workspace.directory
    for git in (top / ".git" for top in (directory, *directory.parents)):
        if os.path.exists(git):
            yield str(git.parent)
        with suppress(OSError, ValueError):
            entry = _pointed_at(git)
            # A command may have written the pointer, but not the one that points back.
            if (
                entry.parent.name == "worktrees"
                and not entry.is_relative_to(directory)
                and _pointed_at(entry / "gitdir") == git
            ):
                yield str(entry.parent.parent)


def _pointed_at(pointer: Path) -> Path:
    with open_regular(str(pointer)) as file:
        named = os.fsdecode(file.read(4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return Path(os.path.realpath(pointer.parent / named))


def _guarded(workspace: Workspace, held: Callable[[Path], str]) -> list[str]:
    directory = workspace.directory
    own = {Path(os.path.realpath(path)) for path in paths.outlays_files(workspace)}
    for link in (
        link for path in paths.outlays_files(workspace) for link in links_on_the_way(path)
    ):
        if within(link, str(directory)):
            raise ToolError(f"Not run: a command could replace {link}, a link to Outlay's files.")
    _create_missing(workspace, own)
    read_only = [path for path in map(Path, paths.read_only(workspace)) if path.exists()]
    secret = {*own, *map(Path, paths.credentials(workspace))}
    hidden = [p for p in sorted(secret) if os.path.exists(p) and secret.isdisjoint(p.parents)]
    between = {up for path in read_only + hidden for up in path.parents if directory in up.parents}

    options: list[str | Path] = []
    for path in sorted(between):
        options += ["--bind-fd", held(path), path]
    for path in sorted(read_only):
        options += ["--ro-bind-fd", held(path), path]
    for path in hidden:
        if path.is_dir():
            options += ["--tmpfs", path, "--remount-ro", path]
        else:
            options += ["--ro-bind", os.devnull, path]
    return [str(word) for word in options]


def _create_missing(workspace: Workspace, own: set[Path]) -> None:
    """Only what exists can be mounted over, and a command must not be the one to create these."""
    git = workspace.directory / ".git"
    wanted = [(path, path.suffix == ".toml") for path in own]
    if git.is_dir():
        wanted += [(git / "hooks", False), (git / "config", True)]
    for path, is_file in wanted:
        if workspace.directory in path.parents and not os.path.lexists(path):
            with parent_of(str(path) if is_file else f"{path}/", create=True) as folder:
                if is_file:
                    os.close(os.open(path.name, os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder))
