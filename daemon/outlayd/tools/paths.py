"""Which paths a session may reach. The file tools and the sandbox both take their rules from here.

A path is checked with its links resolved, and then opened without following any, so a link that a
command puts in its way between the two leads nowhere.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO

from outlayd.tools.base import ToolError, Workspace, printable

# Under the home folder.
CREDENTIALS = (
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/chromium",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/op",
    ".config/rclone",
    ".docker",
    ".gem/credentials",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
)
_GIT_SETTINGS = ("hooks", "config", "config.worktree", "commondir", "modules", "worktrees")
UNFOLLOWED = os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_FOLDER = UNFOLLOWED | os.O_DIRECTORY


def as_folder(path: str) -> str:
    return path.rstrip("/") + "/"


def within(path: str, folder: str) -> bool:
    return as_folder(path).startswith(as_folder(folder))


def credentials(workspace: Workspace) -> tuple[str, ...]:
    """The real paths of the usual credentials, except any that the session was started in."""
    home = workspace.environment.get("HOME") or os.path.expanduser("~")
    return _credentials(home, str(workspace.directory))


@lru_cache(maxsize=64)
def _credentials(home: str, directory: str) -> tuple[str, ...]:
    paths = (os.path.realpath(os.path.join(home, name)) for name in CREDENTIALS)
    return tuple(path for path in paths if not within(directory, path))


def off_limits(workspace: Workspace) -> tuple[str, ...]:
    """Prefixes that no file tool passes, in lower case since some file systems ignore case."""
    secret = () if workspace.access == "full" else credentials(workspace)
    return _prefixes((*workspace.hidden, *secret, "/proc"))  # /proc shows the daemon's keys


@lru_cache(maxsize=64)
def _prefixes(paths: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(as_folder(str(path)).lower() for path in paths)


def resolve(workspace: Workspace, path: str) -> str:
    """The real path of one that the model named, if the session may reach it."""
    if "\0" in path or len(path) > 4096:
        raise ToolError("That is not a path: it is too long or has a NUL character.")
    directory = str(workspace.directory)
    if path.startswith("~/") and (home := workspace.environment.get("HOME")):
        path = home + path[1:]
    real = os.path.realpath(os.path.join(directory, path))
    if workspace.access != "full" and not within(real, directory):
        raise ToolError(printable(f"{path} leads outside the session's directory, {directory}."))
    if as_folder(real).lower().startswith(off_limits(workspace)):
        raise ToolError(printable(f"{path} is private, and no file tool can reach it."))
    return real


def read_only(workspace: Workspace) -> list[str]:
    """What lies in the directory and is later run outside the sandbox, by git or by Outlay."""
    directory = str(workspace.directory)
    git = os.path.join(directory, ".git")
    parts = [os.path.join(git, name) for name in _GIT_SETTINGS]
    # A link cannot be mounted over, so only a read-only folder keeps it from being replaced.
    if not os.path.isdir(git) or any(map(os.path.islink, parts)):
        parts.append(git)
    reals = map(os.path.realpath, (*parts, sys.prefix, sys.base_prefix))
    return [real for real in reals if within(real, directory) and real != directory]


def resolve_to_write(workspace: Workspace, path: str) -> str:
    real = resolve(workspace, path)
    if workspace.access != "full" and (
        ".git" in shown(workspace, real).lower().split("/")
        or any(within(real.lower(), kept.lower()) for kept in read_only(workspace))
    ):
        raise ToolError(f"{path} is read-only: it belongs to git, or to Outlay's installation.")
    return real


def shown(workspace: Workspace, real: str) -> str:
    """A real path as the model should name it."""
    return real.removeprefix(as_folder(str(workspace.directory)))


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn the system's refusals into results for the model."""
    try:
        yield
    except OSError as error:
        raise ToolError(printable(f"{path}: {error.strerror}.")) from None


@contextmanager
def parent_of(real: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor of the folder that holds a real path, reached through no link."""
    folder = os.open("/", _FOLDER)
    try:
        for name in real.split("/")[1:-1]:
            try:
                inner = os.open(name, _FOLDER, dir_fd=folder)
            except FileNotFoundError:
                if not create:
                    raise
                os.mkdir(name, dir_fd=folder)
                inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def open_regular(real: str) -> BinaryIO:
    """Open a file to read. Pipes and devices stay shut: opening one can block, or act."""
    name = os.path.basename(real) or "."
    with parent_of(real) as folder:
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            raise OSError(0, "a folder, not a file; use list_files")
        if not stat.S_ISREG(mode):
            raise OSError(0, "not a regular file, but a pipe, socket, device or loop of links")
        return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
