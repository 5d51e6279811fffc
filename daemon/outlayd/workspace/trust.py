"""Which files an agent or a cloned project could have written.

They are those of the project at hand, and of every project in which an agent was ever allowed to
write. A project is a session's directory, or the repository that the directory lies in.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from outlay_protocol.installation import SYSTEM_PATH
from outlay_protocol.paths import Home
from outlayd.workspace import paths
from outlayd.workspace.homes import Homes, digest_of

# Lists of folders in which programs look for code.
SEARCH_PATHS = frozenset(
    {"PATH", "PYTHONPATH", "NODE_PATH", "CLASSPATH", "GEM_PATH", "RUBYLIB", "PERL5LIB", "PERLLIB"}
    | {"GOPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "XDG_DATA_DIRS", "XDG_CONFIG_DIRS"}
)
# Each names code to load, which may be relative to the current directory.
LOADERS = frozenset(
    {"BASH_ENV", "ZDOTDIR", "LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES", "GCONV_PATH"}
    | {"PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "OPENSSL_CONF"}
    | {"NODE_OPTIONS", "BUN_OPTIONS", "RUBYOPT", "PERL5OPT", "JAVA_TOOL_OPTIONS", "GIT_EXEC_PATH"}
)
_ABSOLUTE_PATH = re.compile(r"""/[^\s:='",;]+""")


def is_too_wide(directory: str, environment: Mapping[str, str]) -> bool:
    """Whether it holds the person's home folder or the system's programs, and so is no project."""
    home = os.path.realpath(paths.home_folder(environment))
    return paths.within(home, directory) or paths.within("/usr/bin", directory)


def project_of(directory: str, environment: Mapping[str, str]) -> str:
    """The top of the repository that a directory lies in, or else the directory."""
    for folder in paths.upwards(directory):
        if is_too_wide(folder, environment):
            break
        if os.path.lexists(f"{folder}/.git"):
            return folder
    return directory


def records_of(home: Home) -> Path:
    """It has a folder for each project in which an agent was allowed to write."""
    return home.state / "projects"


def remember(home: Home, directory: str, environment: Mapping[str, str]) -> None:
    """Call this before an agent can write in the directory."""
    if not is_too_wide(directory, environment):
        record = records_of(home) / digest_of(project_of(directory, environment))
        record.mkdir(parents=True, exist_ok=True)


class Trust:
    """For one person's variables, and the directory in which they started some work."""

    def __init__(
        self, home: Home, environment: Mapping[str, str], directory: str | None = None
    ) -> None:
        self.home = home
        self.environment = environment
        self._directory = directory

    @cached_property
    def _digests(self) -> set[str]:
        places = filter(None, (self._directory, self.environment.get("PWD")))
        at_hand = (project_of(os.path.realpath(place), self.environment) for place in places)
        digests = set(map(digest_of, at_hand))
        for home in Homes(self.home, self.environment).all():
            with suppress(OSError):
                digests.update(os.listdir(records_of(home)))
        return digests

    def project_with(self, path: str) -> str | None:
        """The project that holds an absolute path, or a link on the way to it."""
        if "\0" in path:
            return None
        steps = (*paths.links_on_the_way(path), os.path.realpath(path))
        return next(filter(None, map(self.holds, steps)), None)

    def holds(self, place: str) -> str | None:
        """The project in which a file or a link itself lies. No link leads to `place`."""
        for folder in paths.upwards(place):
            if digest_of(folder) in self._digests and not is_too_wide(folder, self.environment):
                return folder
        return None

    def safe_environment(self, needed: Collection[str] = ()) -> dict[str, str]:
        """The person's variables, less all that leads into a project.

        Those that are `needed` stay, unless programs would load code by them.
        """
        safe = {"PATH": SYSTEM_PATH}
        for name, value in self.environment.items():
            if name in SEARCH_PATHS:
                if folders := list(filter(self._is_outside_projects, value.split(":"))):
                    safe[name] = ":".join(folders)
            elif name in LOADERS:
                if self._is_outside_projects(value) and not self._names_a_project(value):
                    safe[name] = value
            elif name in needed or not self._names_a_project(value):
                safe[name] = value
        return safe

    def _is_outside_projects(self, path: str) -> bool:
        return os.path.isabs(path) and not self.project_with(path)

    def _names_a_project(self, value: str) -> bool:
        named = {*_ABSOLUTE_PATH.findall(value), *filter(os.path.isabs, value.split(":"))}
        return any(map(self.project_with, named))
