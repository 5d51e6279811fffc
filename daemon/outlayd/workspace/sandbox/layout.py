"""What a session's next command may see and change. Working it out blocks."""

import copy
import os
import re
import socket
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from outlay_protocol.errors import Refusal
from outlayd.workspace import homes, masks, paths
from outlayd.workspace.guards import Guards
from outlayd.workspace.project import repository, secrets
from outlayd.workspace.project.project import FOLDERS_MAX, Project
from outlayd.workspace.project.survey import Findings
from outlayd.workspace.sandbox import bubblewrap
from outlayd.workspace.sandbox.mounts import Layout
from outlayd.workspace.sandbox.variables import CACHES, OWN_FILES
from outlayd.workspace.trust import Trust

WITHHELD_MAX = 1000
_FOLDERS_SURVEYED_TO_READ = 5000  # a path of `sandbox.read` may be a huge set of data
_WITHHELD = b"# Withheld by Outlay. To ask the user for this file, give its path as ask_for.\n"
_IGNORE_FILE = f"{OWN_FILES}/gitignore"
# Its upkeep would fail on the read-only parts, and leave a complaint for the person.
_GIT_SETTINGS = {"core.excludesfile": _IGNORE_FILE, "gc.auto": "0", "maintenance.auto": "false"}


def _not_run(why: str) -> Refusal:
    return Refusal("no_sandbox", f"Not run: {why}")


class Planner:
    def __init__(self, guards: Guards, trust: Trust) -> None:
        self._guards = guards
        self._top = guards.project.top
        self._base = bubblewrap.base_layout(trust, self._top)
        self._base.directory = guards.directory
        caches = trust.home.state / "caches" / homes.digest_of(self._top)
        (caches / "cache").mkdir(parents=True, exist_ok=True)
        self._base.caches = str(caches)
        self._base.links.setdefault(f"{self._base.home}/.cache", f"{CACHES}/cache")
        # What is shown outside the project can hold secrets too.
        self._surveyed = [
            Project(f"{folder}/modules")
            for folder in repository.git_folders(self._top)
            if not paths.within(folder, self._top)
        ]
        for path in filter(os.path.exists, guards.readable()):
            real = os.path.realpath(path)
            self._base.links |= {link: os.readlink(link) for link in paths.links_on_the_way(path)}
            if not paths.within(real, self._top):
                self._base.shown.add(real)
                self._surveyed.append(Project(real, _FOLDERS_SURVEYED_TO_READ))

    def plan(self, findings: Findings, allowed_kinds: Collection[str]) -> tuple[Layout, list[str]]:
        """The layout, and the paths that the command must not create."""
        if not findings.is_complete:
            raise _not_run(f"{self._top} has over {FOLDERS_MAX:,} folders to check for secrets.")
        layout = copy.deepcopy(self._base)
        git_folders = repository.git_folders(self._top)
        notable = [*findings.notable, *(f"{folder}/config" for folder in git_folders)]
        closed = list(findings.closed)
        for other in (project.survey() for project in self._surveyed):
            notable += other.notable
            closed += other.closed
        forbidden = self._open_the_project(layout, git_folders)
        withheld = self._guards.withheld(notable, allowed_kinds)
        if len(withheld) > WITHHELD_MAX:
            raise _not_run(f"over {WITHHELD_MAX:,} untracked files look like secrets.")
        layout.covered |= {real: _stand_in(real) for real in withheld}
        layout.covered |= dict.fromkeys((*closed, *self._guards.credentials), b"")
        layout.covered |= dict.fromkeys(_ways_out(notable, layout), b"")
        self._cover_outlays_files(layout, notable)
        self._configure_git(layout, self._guards.secrets.withheld(notable))
        for path in layout.covered.keys() & paths.upwards(layout.directory):
            raise _not_run(f"the directory lies in {path}, which is private or cannot be read.")
        return layout, forbidden

    def _open_the_project(self, layout: Layout, git_folders: list[str]) -> list[str]:
        layout.shown.discard(layout.directory)
        layout.writable = {layout.directory}
        layout.writable.update(
            folder
            for folder in git_folders
            if not paths.within(folder, layout.directory) or folder in git_folders[1:]
        )
        # Only what exists can be mounted over, and a command must not be the one to create these.
        for folder in git_folders[:1]:
            _create(f"{folder}/hooks", is_file=False)
            _create(f"{folder}/config", is_file=True)
        for folder in git_folders:
            if not paths.within(folder, self._top):  # where no new hook would be noticed
                _create(f"{folder}/modules", is_file=False)
        existing = filter(os.path.lexists, self._guards.read_only())
        kept = set(filter(layout.lets_write, existing))
        layout.shown |= kept
        # git replaces these two all the time, and they name no program.
        layout.watched = {real for real in kept if not real.endswith(("/HEAD", "/index"))}
        settings = (
            f"{git}/{name}" for git in git_folders for name in ("commondir", "config.worktree")
        )
        return [path for path in settings if not os.path.lexists(path)]

    def _cover_outlays_files(self, layout: Layout, notable: list[str]) -> None:
        databases = (path for path in notable if path.endswith("/outlay.db"))
        found = [*self._guards.homes.all(), *filter(None, map(homes.home_around, databases))]
        named = {path: home for home in found for path in homes.files_of(home)}
        for path, home in named.items():
            real = os.path.realpath(path)
            if layout.lets_write(real) and not os.path.lexists(real):
                if os.path.islink(path):  # an empty config would lift the limits
                    raise _not_run(f"Outlay's {path} is a link that leads nowhere.")
                _create(real, is_file=path == str(home.config))
            layout.covered[real] = b""
        for file in (file for home in found for file in (home.config, home.database)):
            with suppress(OSError):
                layout.covered |= dict.fromkeys(self._guards.project.links_to(file.stat()), b"")
        for path in (*named, *homes.installed_code()):
            for link in paths.links_on_the_way(path):
                self._keep_link(layout, link)

    def _keep_link(self, layout: Layout, link: str) -> None:
        """A link cannot be mounted over. Only a read-only folder keeps it from being replaced."""
        folder = os.path.dirname(link)
        if folder == layout.directory and layout.lets_write(folder):
            raise _not_run(
                f"Outlay reaches its own files through the link {link}, which a command could "
                "replace. The user can move that link into a folder of its own, or out of here."
            )
        if layout.lets_write(folder):
            layout.shown.add(folder)

    def _configure_git(self, layout: Layout, secret_files: Iterable[str]) -> None:
        """git gets the person's identity, and ignores untracked secrets, allowed or not."""
        config = self._guards.git_config
        lines = []
        for key, value in (config.identity | _GIT_SETTINGS).items():
            section, _, name = key.partition(".")
            quoted = re.sub(r'[\\"]', r"\\\g<0>", value).replace("\n", " ")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
        layout.files[f"{layout.home}/.gitconfig"] = os.fsencode("".join(lines))
        ignored = [paths.first_bytes(os.path.realpath(config.ignore_file or "/"), 65_536)]
        for real in secret_files:
            if paths.within(real, self._top):
                pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", real.removeprefix(self._top))
                ignored.append(os.fsencode(re.sub(r"[\r\n]", "?", pattern)))
        layout.files[_IGNORE_FILE] = b"\n".join(ignored) + b"\n"


def _stand_in(real: str) -> bytes:
    """git needs its config, so that is shown without its secrets."""
    if not repository.is_config(real):
        return _WITHHELD
    text = masks.URL_LOGIN.sub("", os.fsdecode(paths.first_bytes(real, secrets.BYTES_READ_MAX)))
    return os.fsencode("\n".join(line for line in text.split("\n") if not masks.has_a_secret(line)))


def _create(real: str, *, is_file: bool) -> None:
    if not os.path.lexists(real):
        with paths.parent_of(real if is_file else f"{real}/", create=True) as folder:
            if is_file:
                flags = os.O_CREAT | os.O_NOFOLLOW
                os.close(os.open(os.path.basename(real), flags, 0o600, dir_fd=folder))


def _ways_out(notable: Iterable[str], layout: Layout) -> Iterator[str]:
    """The Unix sockets that something listens on, where the kernel cannot bar them itself."""
    if bubblewrap.can_bar_sockets():
        return
    bound = re.findall(r"(?m)^(?:\S+ +){7}(/.*)", os.fsdecode(Path("/proc/net/unix").read_bytes()))
    for real in {*notable, *map(os.path.realpath, bound)}:
        with suppress(OSError):
            if layout.shows(real) and stat.S_ISSOCK(os.lstat(real).st_mode) and _is_live(real):
                yield real


def _is_live(path: str) -> bool:
    """A command may want to bind again where an earlier one left its socket.

    Connecting with the wrong type tells the two apart, and the server notices nothing.
    """
    target = os.open(path, paths.UNFOLLOWED)  # the path may be too long for an address
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(f"/proc/self/fd/{target}")
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    finally:
        os.close(target)
    return True
