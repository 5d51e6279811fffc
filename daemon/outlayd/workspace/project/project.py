"""One project's folder, shared by all the sessions that work in it. Its methods block."""

import os
import stat
import threading
from collections.abc import Collection
from contextlib import suppress

from outlayd.workspace.project import autorun, secrets
from outlayd.workspace.project.autorun import Change, Version
from outlayd.workspace.project.survey import Findings, Survey

FOLDERS_MAX = 200_000
_KEY_BYTES = range(60, secrets.BYTES_READ_MAX)


class Project:
    def __init__(self, top: str, folders_max: int = FOLDERS_MAX) -> None:
        self.top = top
        self._survey = Survey(top, self._is_notable, folders_max)
        self._lock = threading.RLock()
        self._commands = 0  # that are running
        self._versions: dict[str, Version] = {}  # of files that run unasked, as last accounted for

    def survey(self) -> Findings:
        """Notable are secrets, files that run unasked, sockets, pipes and Outlay's databases."""
        with self._lock:
            return self._survey.take()

    def _is_notable(self, entry: os.DirEntry[str], since_ns: int) -> bool:
        path = entry.path
        if entry.name == "outlay.db" or secrets.has_telling_name(path):
            return True
        if autorun.has_such_a_name(path.removeprefix(self.top)):
            return True
        if not entry.is_file(follow_symlinks=False):
            return not entry.is_symlink()
        if secrets.could_be_a_key(entry.name):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                is_new = status.st_ctime_ns >= since_ns and status.st_size in _KEY_BYTES
                return is_new and secrets.looks_secret(path, path)
        return False

    def links_to(self, file: os.stat_result) -> list[str]:
        """Its hard links. This looks at every file, but only for one that has several names."""
        found = []
        if stat.S_ISREG(file.st_mode) and file.st_nlink > 1:
            for folder, _, names in os.walk(self.top):
                for path in (os.path.join(folder, name) for name in names):
                    with suppress(OSError):
                        if os.path.samestat(os.lstat(path), file):
                            found.append(path)
        return found

    def command_starts(self, findings: Findings, named_by_git: Collection[str]) -> None:
        """What changed while no command ran is the person's doing."""
        with self._lock:
            if not self._commands:
                self._versions = self._current_versions(findings, named_by_git)
            self._commands += 1

    def command_ended(self, findings: Findings, named_by_git: Collection[str]) -> list[Change]:
        """The changes to files that run unasked."""
        with self._lock:
            self._commands -= 1
            before = self._versions
            self._versions = self._current_versions(findings, named_by_git)
            return autorun.changes(before, self._versions)

    def changed_since(self, since_s: float, named_by_git: Collection[str]) -> list[Change]:
        """The same, where what the files were before is not known."""
        versions = self._current_versions(self.survey(), named_by_git)
        recent = {path: one for path, one in versions.items() if one.status.st_ctime >= since_s}
        return autorun.changes({}, recent)

    def restore(self, path: str, version: Version | None) -> None:
        with self._lock:
            autorun.restore(path, version)
            self.account_for(path)

    def account_for(self, path: str) -> None:
        """The person knows of this change, so no command that is running is blamed for it."""
        with self._lock:
            self._versions.pop(path, None)
            if version := autorun.version_of(path):
                self._versions[path] = version

    def _current_versions(
        self, findings: Findings, named_by_git: Collection[str]
    ) -> dict[str, Version]:
        return autorun.versions_of(autorun.watched(findings.notable, self.top, named_by_git))
