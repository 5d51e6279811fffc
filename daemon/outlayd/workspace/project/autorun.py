"""Files that other programs run by themselves, outside the sandbox: hooks, tasks and their like.

A file tool's write to one is known beforehand. A command's is found by comparing the files before
and after it. Such a change can be taken back while the person decides, and then made again.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from outlayd.workspace import paths
from outlayd.workspace.project import repository

_BYTES_MAX = 8_000_000
_TOTAL_BYTES_MAX = 32_000_000  # of a project's, which the daemon keeps in memory
_FOLDERS = (
    r"\.husky|\.githooks|\.devcontainer|\.lefthook|\.git/(.*/)?hooks|\.claude/hooks"
    r"|\.github/workflows|\.idea/runconfigurations|\.opencode/plugins?|\.pi/extensions"
)
_FILES = (
    r"\.envrc|\.?mise(\.local)?\.toml|\.tool-versions|\.pre-commit-config\.yaml|\.?lefthook.*\.ya?ml"
    r"|\.vscode/(tasks|settings|launch|mcp)\.json|[^/]*\.code-workspace|\.zed/(tasks|settings)\.json"
    r"|\.idea/(watchertasks|startup)\.xml|\.nvim\.lua|\.(nvimrc|exrc|vimrc)|\.dir-locals\.el"
    r"|\.mcp\.json|\.claude/settings(\.local)?\.json|\.cursor/(mcp|hooks)\.json|opencode\.jsonc?"
    r"|\.codex/config\.toml|\.gemini/settings\.json|\.aider\.conf\.yml|\.gitlab-ci\.yml"
    r"|\.devcontainer\.json|\.(bashrc|bash_profile|profile|zshrc|zshenv|zprofile|gitconfig)"
    r"|(site|user)customize\.py|\.git|\.git/(.*/)?(config\.worktree|commondir)|config"
)
_RUN_UNASKED = re.compile(rf"/(({_FOLDERS})(/.*)?|{_FILES})(?<!\.sample)\Z", re.I | re.DOTALL)
# If one of these is a link, it can lead to such files under any name.
_HOLDS_SOME = re.compile(r"/\.(vscode|zed|idea|claude|cursor|codex|gemini|github|opencode|pi)$")
_COULD_MATCH = re.compile(r"/\.|(config|\.toml|\.ya?ml|\.jsonc?|workspace|customize\.py)$")
# What `git init`, `clone` and `remote` write. None of it names a program.
_PLAIN_GIT_SETTING = re.compile(
    rb'\s*(\[(core|user|extensions|(remote|branch|submodule) "[^"\\]*")\]'
    rb"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    rb"|symlinks|objectformat|url|fetch|remote|merge|active|name|email) = (?!ext::)[^\\]*)?"
)


class Version(NamedTuple):
    """A file's content, or a link's target."""

    status: os.stat_result
    data: bytes

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)

    @property
    def is_whole(self) -> bool:
        """False for a file that is too large to keep, or that cannot be read."""
        return len(self.data) == self.status.st_size


class Change(NamedTuple):
    path: str
    before: Version | None
    after: Version

    @property
    def can_be_taken_back(self) -> bool:
        return self.after.is_whole and (self.before is None or self.before.is_whole)


def has_such_a_name(path: str) -> bool:
    """`path` begins with a slash, and is relative to the project."""
    return bool(
        _COULD_MATCH.search(path) and (_RUN_UNASKED.search(path) or _HOLDS_SOME.search(path))
    )


def can_run_something(path: str, data: bytes) -> bool:
    """Of a file with such a name. Most files named `config` are not git's, or are harmless."""
    if not path.endswith("/config"):
        return True
    is_gits = repository.is_config(path) or b"[core]" in data.lower()
    return is_gits and not all(map(_PLAIN_GIT_SETTING.fullmatch, data.splitlines()))


def watched(notable: Iterable[str], top: str, named_by_git: Iterable[str]) -> set[str]:
    """The files and links to watch: those with such names, and what their links lead to."""
    candidates = list(notable)
    for folder in repository.submodules(top):  # one may lie where the survey does not look
        candidates += _files_at(f"{folder}/.git") + _files_at(f"{folder}/.git/hooks")
    found = {path for path in candidates if has_such_a_name(path.removeprefix(top))}
    for link in list(filter(os.path.islink, found)):
        reached = [one for one in _files_at(link) if has_such_a_name(one.removeprefix(top))]
        found.update(*map(paths.links_on_the_way, reached), map(os.path.realpath, reached))
    for path in named_by_git:
        if paths.within(path, top):
            found.update(_files_at(path))
    return {path for path in found if paths.within(path, top)}


def _files_at(path: str) -> list[str]:
    """It, and what is directly in it."""
    with suppress(OSError):
        return [path, *(os.path.join(path, name) for name in os.listdir(path))]
    return [path]


def versions_of(files: Iterable[str]) -> dict[str, Version]:
    versions = {}
    bytes_left = _TOTAL_BYTES_MAX
    for path in sorted(files):
        if version := version_of(path, bytes_left):
            versions[path] = version
            bytes_left = max(0, bytes_left - len(version.data))
    return versions


def version_of(path: str, bytes_max: int = _BYTES_MAX) -> Version | None:
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return Version(status, os.fsencode(os.readlink(path)))
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    fits = status.st_size <= min(bytes_max, _BYTES_MAX)
    return Version(status, paths.first_bytes(path, status.st_size) if fits else b"")


def changes(before: dict[str, Version], after: dict[str, Version]) -> list[Change]:
    return [
        Change(path, before.get(path), version)
        for path, version in sorted(after.items())
        if path not in before or _differ(before[path], version)
        if version.is_link or _could_run_something(path, version)
    ]


def _differ(one: Version, other: Version) -> bool:
    if one.is_whole and other.is_whole:
        return one.data != other.data or one.status.st_mode != other.status.st_mode
    return one.status.st_ctime_ns != other.status.st_ctime_ns


def _could_run_something(path: str, version: Version) -> bool:
    is_unread_config = not version.is_whole and repository.is_config(path)
    return is_unread_config or can_run_something(path, version.data)


def restore(path: str, version: Version | None) -> None:
    """Make the path be that version, or be nothing."""
    parent, name = os.path.split(path)
    if not os.access(parent, os.W_OK):
        paths.reopen_folder(parent)
    if version and not version.is_link:
        paths.replace_file(path, version.data, like=version.status)
        return
    with paths.parent_of(path, create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        if version:
            os.symlink(version.data, os.fsencode(name), dir_fd=folder)
