"""The git repository that a directory lies in. git is run only to read its config and its index."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from outlayd.workspace import paths, processes

# What in a git folder names programs to run, or other places to read such names from.
SETTINGS = ("hooks", "config", "config.worktree", "commondir", "gitdir", "modules", "worktrees")
_TIMEOUT_S = 30
_NESTED_MAX = 1000
_GITLINK_MODE = "160000"
_CONFIG_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
# Of the person's own config, what a commit needs in order to come out as theirs would.
_IDENTITY = re.compile(r"(user|author|committer)\.(name|email)|init\.defaultbranch|core\.autocrlf")


class Config(NamedTuple):
    identity: dict[str, str]
    ignore_file: str | None
    runs: list[str]  # the folders of hooks, and the included files, that it names


def is_config(path: str) -> bool:
    """Whether it is the config in a git folder, whatever that folder's name is."""
    if not path.endswith(("/config", "/config.worktree")):
        return False
    return ".git/" in path or os.path.lexists(f"{os.path.dirname(path)}/HEAD")


def git_folders(top: str) -> list[str]:
    """The repository's folder and then, for a linked work tree, that tree's own.

    A command may have written `.git`. So it leads out of the work tree only to a folder that
    points back.
    """
    dot_git = f"{top}/.git"
    folder = os.path.realpath(dot_git) if os.path.isdir(dot_git) else _pointed_at(dot_git)
    if not os.path.isfile(f"{folder}/HEAD"):
        return []
    if folder.split("/")[-2] == "worktrees" and _pointed_at(f"{folder}/gitdir") == dot_git:
        return [os.path.dirname(os.path.dirname(folder)), folder]
    config = os.fsdecode(paths.first_bytes(f"{folder}/config", 65_536))
    work_tree = re.search(r"(?m)^[ \t]*worktree = (.*)", config)  # as in a submodule
    points_back = work_tree and os.path.normpath(os.path.join(folder, work_tree[1])) == top
    return [folder] if points_back or paths.within(folder, top) else []


def _pointed_at(pointer: str) -> str:
    named = os.fsdecode(paths.first_bytes(pointer, 4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return os.path.realpath(os.path.join(os.path.dirname(pointer), named.replace("\0", "")))


def _git(directory: str, arguments: list[str], variables: Mapping[str, str] = {}) -> list[str]:
    """Its records, or none if git is missing or fails."""
    if not (git := processes.system_program("git")):
        return []
    command = [git, "--no-pager", "--literal-pathspecs", "-c", "safe.directory=*", *arguments]
    offline = {"GIT_ALLOW_PROTOCOL": "none"}  # an old git fetches what a partial clone lacks
    environment = {**variables, **processes.GIT_RUNS_NOTHING, **offline}
    launch = processes.own(command, environment, directory)
    return os.fsdecode(processes.complete(launch, timeout_s=_TIMEOUT_S).stdout).split("\0")[:-1]


def read_config(top: str, environment: Mapping[str, str]) -> Config:
    variables = {name: environment[name] for name in _CONFIG_VARIABLES if name in environment}
    records = _git(top, ["config", "--list", "--null", "--show-origin", "--show-scope"], variables)
    home = paths.home_folder(environment)
    ignore_file = f"{environment.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/ignore"
    identity = {}
    runs = []
    for scope, origin, setting in zip(records[::3], records[1::3], records[2::3], strict=False):
        key, _, value = setting.partition("\n")
        path = home + value[1:] if value.startswith("~/") else value
        if scope == "global" and _IDENTITY.fullmatch(key):
            identity[key] = value
        elif scope == "global" and key == "core.excludesfile":
            ignore_file = path
        elif scope != "command" and key == "core.hookspath":
            runs.append(os.path.join(top, path))
        elif re.fullmatch(r"include(if\..*)?\.path", key):
            runs.append(os.path.join(top, os.path.dirname(origin.removeprefix("file:")), path))
    return Config(identity, ignore_file, list(map(os.path.realpath, runs)))


def tracked(top: str, files: Collection[str]) -> dict[str, str]:
    """Of these real paths, each that is in the index, with the id of its content there."""
    names = [os.path.relpath(file, top) for file in files]
    records = _git(top, ["ls-files", "--stage", "-z", "--", *names])
    entries = (record.partition("\t") for record in records)
    return {os.path.join(top, name): about.split()[1] for about, _, name in entries}


def index_change(top: str) -> tuple[int, int] | None:
    """It differs once the work tree's index has changed. None if there is no index."""
    folders = git_folders(top)
    return paths.last_change(f"{folders[-1]}/index") if folders else None


def submodules(top: str) -> list[str]:
    """The folders that `git status` goes into, at any depth, as the indexes name them."""
    found = [top]
    for folder in found:
        if len(found) <= _NESTED_MAX and (change := index_change(folder)):
            found += _gitlinks(folder, change)
    return found[1:]


@lru_cache(maxsize=_NESTED_MAX)
def _gitlinks(top: str, as_of: tuple[int, int]) -> list[str]:
    records = _git(top, ["ls-files", "--stage", "-z"])
    names = (record.partition("\t")[2] for record in records if record.startswith(_GITLINK_MODE))
    folders = (f"{top}/{name}" for name in names)
    return [folder for folder in folders if os.path.realpath(folder) == folder]


def is_content_of(blob_id: str, data: bytes) -> bool:
    algorithm = "sha1" if len(blob_id) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data)).hexdigest() == blob_id
