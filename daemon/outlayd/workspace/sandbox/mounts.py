"""From what a command may see and change, to bubblewrap's options.

The sandbox starts empty. Mounts go on in the order of their paths, so that an inner one is on top.
What lies in a project is opened here, through no link, and bubblewrap gets the descriptor: by its
name, another command could swap it for a link first.

A mount point cannot be renamed, but the folder above it can, and a guarded file would go with it.
So each such folder is made a mount point too. Those mounts are then covered by a second mount of
the writable folder. They still forbid the rename, and files can move between the folders as usual.
"""

import os
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from outlay_protocol.errors import Refusal
from outlayd.workspace import paths
from outlayd.workspace.sandbox import toolchains
from outlayd.workspace.sandbox.shared import TEMPORARY, Space, temporary_bytes_max
from outlayd.workspace.sandbox.variables import CACHES


@dataclass
class Layout:
    """All paths are real."""

    directory: str
    home: str
    shown: set[str] = field(default_factory=set)  # read-only, also inside what is writable
    writable: set[str] = field(default_factory=set)
    covered: dict[str, bytes] = field(default_factory=dict)  # a file shows these bytes instead
    watched: set[str] = field(default_factory=set)  # of `shown`: as `covered`, must stay mounted
    links: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # Outlay's own, for this command
    caches: str | None = None

    def shows(self, path: str) -> bool:
        """Whether the person's own file would be seen at this path, were it not covered."""
        for place in paths.upwards(path):
            if place in self.shown or place in self.writable:
                return True
            if place == self.home:
                return False
        return toolchains.is_systems(path)

    def lets_write(self, path: str) -> bool:
        for place in paths.upwards(path):
            if place in self.shown or place in self.covered:
                return False
            if place in self.writable:
                return True
        return False


class Mounts:
    """bubblewrap's options for one layout. Making them blocks, and `stack` closes `fds`."""

    def __init__(self, layout: Layout, space: Space, stack: ExitStack) -> None:
        self.fds: list[int] = []
        self.watched: list[str] = []  # the command ends if one of these mounts goes
        self._layout = layout
        self._stack = stack
        self._by_path: dict[str, list[str]] = {}
        self._sealed = ["/", "/dev"]  # made read-only once all is in place
        self._add_machine(space)
        self._add_persons_files()
        self._add_links_and_files()
        self._keep_clear_of_commands(space)
        self.options = [word for path in sorted(self._by_path) for word in self._by_path[path]]
        for path in self._sealed:
            self.options += ["--remount-ro", path]

    def _add_machine(self, space: Space) -> None:
        mounts = self._by_path
        for path in filter(os.path.exists, toolchains.SYSTEM):
            if os.path.islink(path):
                mounts[path] = ["--symlink", os.path.realpath(path), path]
            else:
                mounts[path] = ["--ro-bind", path, path]
        mounts["/dev"] = ["--dev", "/dev"]
        mounts["/proc"] = ["--proc", "/proc"]
        for path, name in TEMPORARY.items():
            mounts[path] = ["--bind", f"{space.mount_point}/{name}", path]
        if self._layout.caches:
            mounts[CACHES] = ["--bind", self._layout.caches, CACHES]
        home = self._layout.home
        if home != "/" and home not in TEMPORARY:
            mounts[home] = ["--size", str(temporary_bytes_max() // 4), "--tmpfs", home]

    def _add_persons_files(self) -> None:
        layout = self._layout
        covers = [
            path
            for path in layout.covered
            if layout.shows(path) and os.path.exists(path)
            if layout.covered.keys().isdisjoint(paths.upwards(os.path.dirname(path)))
        ]
        for path in covers:
            self._cover(path)
        needed = [
            path
            for path in layout.shown
            if layout.covered.keys().isdisjoint(paths.upwards(path))
            if path in layout.writable
            or not layout.shows(parent := os.path.dirname(path))
            or layout.lets_write(parent)
            or path == layout.home
        ]
        for path in needed:
            with suppress(FileNotFoundError):
                self._by_path[path] = ["--ro-bind-fd", self._open(path), path]
        self.watched = [*covers, *layout.watched.intersection(self._by_path)]
        guarded = [path for path in (*covers, *needed, *layout.writable) if os.path.lexists(path)]
        for folder in filter(layout.lets_write, layout.writable):
            self._by_path[folder] = self._writable(folder, guarded)

    def _writable(self, folder: str, guarded: list[str]) -> list[str]:
        above_guarded = {
            above
            for path in guarded
            for above in paths.upwards(os.path.dirname(path))
            if above != folder and paths.within(above, folder)
        }
        options = ["--bind-fd", self._open(folder), folder]
        if above_guarded:
            for path in sorted(above_guarded, reverse=True):
                options += ["--tmpfs", path]
            options += ["--bind-fd", self._open(folder), folder]
        return options

    def _cover(self, path: str) -> None:
        if os.path.isdir(path):
            self._by_path[path] = ["--tmpfs", path, "--remount-ro", path]
        else:
            self._by_path[path] = ["--ro-bind-data", self._data(self._layout.covered[path]), path]

    def _add_links_and_files(self) -> None:
        layout = self._layout
        for link, target in layout.links.items():
            is_in_the_way = any(paths.within(path, link) for path in self._by_path)
            if not (layout.shows(link) or is_in_the_way):
                self._by_path[link] = ["--symlink", target, link]
        for path, data in layout.files.items():
            if not layout.shows(path):
                self._by_path[path] = ["--perms", "0555", "--file", self._data(data), path]

    def _keep_clear_of_commands(self, space: Space) -> None:
        """The way to a project in /tmp must not lead through folders that commands can change."""
        for temporary in TEMPORARY:
            if temporary in self._layout.writable or temporary in self._layout.shown:
                continue
            prefix = paths.as_folder(temporary)
            inside = (path for path in list(self._by_path) if path.startswith(prefix))
            for name in {path.removeprefix(prefix).partition("/")[0] for path in inside}:
                space.clear_the_way(temporary, name)
                if prefix + name not in self._by_path:
                    self._by_path[prefix + name] = ["--tmpfs", prefix + name]
                    self._sealed.append(prefix + name)

    def _open(self, real: str) -> str:
        with paths.parent_of(real) as folder:
            fd = self._keep(os.open(os.path.basename(real), paths.UNFOLLOWED, dir_fd=folder))
        if stat.S_ISLNK(os.fstat(fd).st_mode):
            raise Refusal("no_sandbox", f"{real} is a link that leads nowhere, or has just changed")
        return str(fd)

    def _data(self, data: bytes) -> str:
        fd = self._keep(os.memfd_create("outlay"))
        os.pwrite(fd, data, 0)
        return str(fd)

    def _keep(self, fd: int) -> int:
        self._stack.callback(os.close, fd)
        self.fds.append(fd)
        return fd
