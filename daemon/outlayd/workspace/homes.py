"""Outlay's own files: the config, state and socket of each of this user's homes, and its code.

A home can be anywhere, so each daemon enters its own in a list that all of the user's daemons read.
Links are followed afresh each time, as a person may make one at any moment.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from outlay_protocol import installation
from outlay_protocol.paths import Home
from outlayd.workspace import paths

# Not in the home folder, which two daemons need not agree on. It outlasts a reboot.
REGISTRY = Path(f"/var/tmp/outlay-{os.getuid()}-homes")


def digest_of(path: str | Path) -> str:
    """A file name that stands for a path."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:24]


def register(home: Home) -> None:
    """Also forgets the homes that are gone."""
    with suppress(OSError):
        REGISTRY.mkdir(mode=0o700, exist_ok=True)
        for other in _registered():
            if not os.path.lexists(other.state):
                (REGISTRY / digest_of(other.state)).unlink(missing_ok=True)
        if _is_ours(REGISTRY.lstat()):
            entry = os.path.join(os.path.realpath(REGISTRY), digest_of(home.state))
            paths.replace_file(entry, b"\0".join(map(bytes, home)))


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _registered() -> tuple[Home, ...]:
    try:
        status = REGISTRY.lstat()
    except OSError:
        return ()
    return _read_registry(REGISTRY, status.st_ctime_ns) if _is_ours(status) else ()


@lru_cache(maxsize=1)
def _read_registry(folder: Path, changed_ns: int) -> tuple[Home, ...]:
    homes = []
    for entry in folder.iterdir():
        with suppress(OSError, ValueError):
            config, state = map(os.fsdecode, entry.read_bytes().split(b"\0"))
            homes.append(Home(Path(config), Path(state)))
    return tuple(homes)


def _in_folder(folder: str) -> Home:
    return Home(Path(folder, "config.toml"), Path(folder, "state"))


def home_around(real: str) -> Home | None:
    """The home that a path belongs to, going only by what lies beside it."""
    if real.endswith("/config.toml"):
        candidates = [os.path.dirname(real)]
    else:
        states = paths.upwards(real) if "/state" in real else ()
        candidates = [os.path.dirname(state) for state in states if state.endswith("/state")]
    homes = map(_in_folder, candidates)
    return next((home for home in homes if os.path.exists(home.database)), None)


class _Found(NamedTuple):
    registered: tuple[Home, ...]
    watched: list[str]
    statuses: list[tuple[int, ...] | None]
    reals: list[str]
    hard_linked: set[tuple[int, ...]]

    def is_current(self) -> bool:
        return self.statuses == list(map(_status, self.watched))


class Homes:
    """The daemon's own home, those that a person's variables name, and the registered ones."""

    def __init__(self, own: Home, environment: Mapping[str, str]) -> None:
        self.own = own
        person = paths.home_folder(environment)
        config = environment.get("XDG_CONFIG_HOME") or f"{person}/.config"
        state = environment.get("XDG_STATE_HOME") or f"{person}/.local/state"
        self._named = [own, Home(Path(config, "outlay/config.toml"), Path(state, "outlay/state"))]
        self._found: _Found | None = None
        if folder := environment.get("OUTLAY_HOME"):
            if folder.startswith("~/"):
                folder = person + folder[1:]
            self._named.append(_in_folder(os.path.join(environment.get("PWD", "/"), folder)))

    def all(self) -> list[Home]:
        return list(dict.fromkeys([*self._named, *_registered()]))

    def private_paths(self) -> list[str]:
        """The real paths of all their files."""
        return self._find().reals

    def without_private(self, reals: Iterable[str]) -> list[str]:
        """Those that are no such file, no hard link to one, and in no home that is not listed."""
        found = self._find()
        linked = found.hard_linked
        passing = (real for real in paths.outside(found.reals, reals) if not home_around(real))
        return [real for real in passing if not (linked and _identity(real) in linked)]

    def forget_links(self) -> None:
        """Before a write. A link that leads nowhere yet changes no file that can be read."""
        self._found = None

    def _find(self) -> _Found:
        """Resolving links is slow, so it is done again only when one leads somewhere new."""
        registered = _registered()
        found = self._found
        if found and found.registered is registered and found.is_current():
            return found
        homes = self.all()
        watched = [str(path) for home in homes for path in (home.config, home.database)]
        statuses = list(map(_status, watched))
        reals = [os.path.realpath(path) for home in homes for path in files_of(home)]
        hard_linked = {status[:2] for status in statuses if status and status[2] > 1}
        self._found = found = _Found(registered, watched, statuses, reals, hard_linked)
        return found


def _status(path: str) -> tuple[int, ...] | None:
    """Which file a path leads to, and how many names it has. Moving a config changes it too."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    moved_ns = 0 if path.endswith(".db") else status.st_ctime_ns
    return status.st_dev, status.st_ino, status.st_nlink, moved_ns


def _identity(path: str) -> tuple[int, ...]:
    return (_status(path) or ())[:2]


def empty_folder(home: Home) -> Path:
    folder = home.state / "empty"
    folder.mkdir(exist_ok=True)
    return folder


def files_of(home: Home) -> set[str]:
    """As Outlay names them, and so with any links still in them."""
    return {str(home.config), str(home.state), str(home.socket.parent)}


@cache
def installed_code() -> tuple[str, ...]:
    """All that Outlay, or a process that it starts for itself, loads code from."""
    prefixes = (sys.prefix, sys.base_prefix)
    parts = [f"{prefix}/{part}" for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")]
    system = installation.SYSTEM_PATH.split(":")
    return (*prefixes, *parts, sys.executable, *installation.import_folders(), *system)
