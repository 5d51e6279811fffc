"""Comparing paths, and opening them through no link.

A path is checked with its links resolved, and then opened without following any. So a link that a
command puts in its way between the two leads nowhere.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO

UNFOLLOWED = os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_FOLDER = UNFOLLOWED | os.O_DIRECTORY
_LINKS_MAX = 40  # as in Linux


def as_folder(path: str) -> str:
    return path.rstrip("/") + "/"


def within(path: str, folder: str) -> bool:
    return as_folder(path).startswith(as_folder(folder))


def outside(places: Iterable[str], reals: Iterable[str]) -> Iterator[str]:
    """Those that lie within none of the places. It ignores case, as some file systems do."""
    prefixes = tuple(f"{place}/".lower() for place in places)
    return (real for real in reals if not f"{real}/".lower().startswith(prefixes))


def upwards(path: str) -> Iterator[str]:
    """The path, and then each folder above it."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def home_folder(environment: Mapping[str, str]) -> str:
    """The person's, as their variables name it."""
    return os.path.abspath(environment.get("HOME") or os.path.expanduser("~"))


def links_on_the_way(path: str) -> list[str]:
    """Where each link lies that is followed to reach an absolute path."""
    links: list[str] = []
    reached = "/"
    ahead = path.split("/")[::-1]
    while ahead and len(links) < _LINKS_MAX:
        step = os.path.normpath(os.path.join(reached, ahead.pop()))
        try:
            target = os.readlink(step)
        except OSError:
            reached = step
            continue
        links.append(step)
        ahead += target.split("/")[::-1]
        if os.path.isabs(target):
            reached = "/"
    return links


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


def first_bytes(real: str, count: int) -> bytes:
    """Empty for whatever is not a file that can be read."""
    with suppress(OSError), open_regular(real) as file:
        return file.read(count)
    return b""


def peek(path: str, count: int) -> bytes:
    """Quicker than `first_bytes`, as it follows links. For a verdict on each of many files."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        return file.read(count) or b""
    return b""


def last_change(path: str) -> tuple[int, int] | None:
    """It is another after any change to the file, and no program can set it back."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_ctime_ns
    return None


def reopen_folder(real: str) -> None:
    """Give its owner back the rights to list it and to change it."""
    with suppress(OSError), parent_of(as_folder(real)) as folder:
        os.chmod(f"/proc/self/fd/{folder}", os.fstat(folder).st_mode | stat.S_IRWXU)


def replace_file(real: str, data: bytes, like: os.stat_result | None = None) -> None:
    """Write a file whole, by a rename. `like` gives its owner and mode."""
    draft = f".outlay-{os.urandom(6).hex()}"
    with parent_of(real, create=True) as folder:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(os.open(draft, flags, 0o666, dir_fd=folder), "wb") as file:
                if like:
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), like.st_uid, like.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, os.path.basename(real), src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
            raise
