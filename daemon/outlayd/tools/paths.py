"""Which paths a session may reach. The file tools and the sandbox both take their rules here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from outlayd.tools.base import ToolError, Workspace, printable
from outlayd.workspace import homes
from outlayd.workspace.paths import as_folder, within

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


def outlays_files(workspace: Workspace) -> set[str]:
    return {path for home in workspace.homes.all() for path in homes.files_of(home)}


def _is_outlays(workspace: Workspace, real: str) -> bool:
    """A home that no daemon has registered, or a config under another name."""
    for home in workspace.homes.all():
        with suppress(OSError):
            if os.path.samefile(real, home.config):
                return True
    return homes.home_around(real) is not None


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
    hidden = map(os.path.realpath, outlays_files(workspace))
    return _prefixes((*hidden, *secret, "/proc"))  # /proc shows the daemon's keys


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
    if as_folder(real).lower().startswith(off_limits(workspace)) or _is_outlays(workspace, real):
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
    reals = map(os.path.realpath, (*parts, *homes.installed_code()))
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
