"""Finding the few files of a project that need care, quickly enough to do it for every command.

A folder is listed again only if it has changed. So a survey after the first costs one system call
for each folder.
"""

import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

# Installed and generated code: large, and not where a person keeps anything.
_PASSED_OVER = frozenset({"node_modules", "site-packages", "__pycache__", ".mypy_cache"})
_PASSED_OVER_IN_GIT = frozenset({"objects", "refs", "logs", "lfs", "rr-cache"})
_CLOCK_STEP_NS = 2 * 10**9  # on some file systems, two changes this close bear the same time

# Given an entry, and a time since which it need not look at unchanged files again.
Judge = Callable[[os.DirEntry[str], int], bool]


class Findings(NamedTuple):
    notable: list[str]
    closed: list[str]  # folders that could not be looked into
    is_complete: bool


class _Listing(NamedTuple):
    name: bytes  # from the root, which is quicker to look up
    identity: tuple[int, int]  # the folder's inode, and the time of its last change
    sure_before_ns: int  # every change before this time is in the listing
    is_unsure: bool  # a later change could bear the time that the folder already has
    folders: tuple[str, ...]
    notable: tuple[str, ...]


class Survey:
    def __init__(self, root: str, is_notable: Judge, folders_max: int) -> None:
        self._root = root
        self._is_notable = is_notable
        self._folders_max = folders_max
        self._listings: dict[str, _Listing] = {}
        self._findings: Findings | None = None

    def take(self) -> Findings:
        """Outer folders first. This blocks."""
        earlier = self._listings
        outdated = self._outdated()
        if self._findings and not outdated and not self._findings.closed:
            return self._findings
        listings: dict[str, _Listing] = {}
        notable: list[str] = []
        closed = []
        queue = [self._root]
        for folder in queue:
            if len(listings) >= self._folders_max:
                break
            listing = earlier.get(folder)
            try:
                if listing is None or folder in outdated:
                    listing = self._list(folder, listing)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                closed.append(folder)
                continue
            listings[folder] = listing
            queue += listing.folders
            notable += listing.notable
        self._listings = listings
        self._findings = Findings(notable, closed, len(listings) < self._folders_max)
        return self._findings

    def _outdated(self) -> set[str]:
        """The folders that may have changed since they were listed."""
        try:
            root = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return {self._root}
        outdated = set() if self._listings else {self._root}
        for folder, listing in self._listings.items():
            try:
                status = os.stat(listing.name, dir_fd=root, follow_symlinks=False)
                if (status.st_ino, status.st_ctime_ns) != listing.identity or listing.is_unsure:
                    outdated.add(folder)
            except OSError:
                outdated.add(folder)
        os.close(root)
        return outdated

    def _list(self, folder: str, earlier: _Listing | None) -> _Listing:
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError
        if not os.access(folder, os.R_OK | os.X_OK):
            raise PermissionError
        sure_before_ns = time.time_ns() - _CLOCK_STEP_NS
        since_ns = 0
        known: tuple[str, ...] = ()
        if earlier and earlier.identity[0] == status.st_ino:
            since_ns = earlier.sure_before_ns
            known = earlier.notable
        with os.scandir(folder) as listed:
            entries = list(listed)
        is_git = folder.endswith("/.git") or "/.git/modules/" in folder
        folders = []
        notable = []
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if entry.path in known or self._is_notable(entry, since_ns):
                    notable.append(entry.path)
            elif not _is_passed_over(entry, is_git):
                folders.append(entry.path)
        identity = (status.st_ino, status.st_ctime_ns)
        name = os.fsencode(folder.removeprefix(self._root).lstrip("/") or ".")
        is_unsure = status.st_ctime_ns >= sure_before_ns
        return _Listing(name, identity, sure_before_ns, is_unsure, tuple(folders), tuple(notable))


def _is_passed_over(folder: os.DirEntry[str], is_in_git: bool) -> bool:
    if folder.path.endswith(("/target/debug", "/target/release")):  # Cargo's
        return True
    return folder.name in _PASSED_OVER or (is_in_git and folder.name in _PASSED_OVER_IN_GIT)
