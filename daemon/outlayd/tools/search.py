"""list_files and search.

ripgrep is fast because it walks in parallel, in no fixed order. So both tools first take the names
of all the files that match, keeping only those that sort first, and search then reads lines from
just these. The same tree always gives the same result, in bounded memory.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from pathlib import Path

import trio
from msgspec import Struct

from outlayd.tools import paths
from outlayd.tools.base import Context, Output, ToolError, printable
from outlayd.tools.ripgrep import regex_of, ripgrep
from outlayd.workspace.paths import as_folder, open_regular, parent_of

FILES_MAX = 1000
EXACT_FILES_MAX = 100_000
TIMEOUT_S = 30
_OPEN_FILES_MAX = 128
_batches = trio.CapacityLimiter(4)  # or many searches at once would use up the file descriptors
_LINES = ("--threads=1", "--null", "--heading", "--with-filename", "--line-number")
_LONG_LINES = ("--max-columns=300", "--max-columns-preview")


class ListFiles(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    path: str | None = None


class Search(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    path: str | None = None
    glob: str | None = None


async def list_files(context: Context, arguments: ListFiles) -> Output:
    with _guarded(arguments.path, arguments.pattern):
        names, total = await _files(context, arguments.path, arguments.pattern, "--files")
    if not total:
        return Output(context.empty("No files match."))
    lines = _fitting([printable(paths.shown(context.workspace, real)) for real in names], context)
    if len(lines) < total:
        lines.append(
            context.cut(f"[Cut: {len(lines)} of {total} files. Narrow the pattern or path]")
        )
    return Output("\n".join(lines))


async def search(context: Context, arguments: Search) -> Output:
    matching = ("--crlf", "--regexp", arguments.pattern)
    found = bytearray()
    with _guarded(arguments.path, arguments.pattern, arguments.glob):
        names, total = await _files(
            context, arguments.path, arguments.glob, "--files-with-matches", *matching
        )
        if not total:
            return Output(context.empty("No matches."))
        taken = 0
        while taken < len(names) and len(found) <= context.bytes_max:
            batch = names[taken : taken + _OPEN_FILES_MAX]
            async with _batches:
                found += await _lines(context, batch, matching)
            taken += len(batch)
    text = found.decode(errors="backslashreplace").replace("\r\n", "\n")
    every = [line for line in text.split("\n") if line]
    lines = _fitting(every, context)
    if len(lines) < len(every) or taken < total:
        remark = f"[Cut. Files that match: {total}. Narrow the pattern, path or glob]"
        lines.append(context.cut(remark))
    return Output("\n".join(lines))


@contextmanager
def _guarded(path: str | None, *patterns: str | None) -> Iterator[None]:
    if any("\0" in pattern or len(pattern) > 10_000 for pattern in patterns if pattern):
        raise ToolError("The pattern is too long or has a NUL character.")
    with trio.move_on_after(TIMEOUT_S) as timer, paths.explained(path or "."):
        yield
    if timer.cancelled_caught:
        raise ToolError(f"Gave up after {TIMEOUT_S} s. Narrow the path.")


def _fitting(lines: list[str], context: Context) -> list[str]:
    size = 0
    for count, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > context.bytes_max:
            return lines[:count]
    return lines


async def _files(
    context: Context, path: str | None, glob: str | None, *options: str
) -> tuple[list[str], int]:
    """The real paths of the first files that ripgrep names, and how many it names."""
    workspace = context.workspace
    files_max = EXACT_FILES_MAX if context.exact else FILES_MAX
    folder, scope = await trio.to_thread.run_sync(_scope, context, path or ".")
    prefix = as_folder(folder)

    def allowed_of(batch: list[str]) -> list[str]:
        """Even whether a withheld file matches would give its content away. Its name does not."""
        allowed = paths.not_private(workspace, batch)
        withheld = set() if "--files" in options else paths.withheld(context, allowed)
        return [real for real in allowed if real not in withheld]

    names: list[str] = []
    total = 0
    rest = b""
    async with AsyncExitStack() as stack:
        walk = ripgrep(workspace, folder, "--null", "--hidden", "--glob=!.git", *options, *scope)
        found = (await stack.enter_async_context(walk)).stdout
        if glob and glob not in (".", "./"):
            assert isinstance(found, trio.lowlevel.FdStream)
            regex = regex_of(glob.removeprefix("!").removeprefix(prefix))
            sense = "--invert-match" if glob.startswith("!") else "--no-invert-match"
            keep = ("--null-data", "--encoding=none", sense, "--regexp", regex, "-")
            os.set_blocking(found.fileno(), True)  # trio had set it up to read it itself
            sieve = ripgrep(workspace, folder, *keep, stdin=found.fileno())
            found = (await stack.enter_async_context(sieve)).stdout
        assert found
        async for chunk in found:
            *complete, rest = (rest + chunk).split(b"\0")
            batch = [prefix + os.fsdecode(name.removeprefix(b"./")) for name in complete]
            allowed = await trio.to_thread.run_sync(allowed_of, batch)
            total += len(allowed)
            names = sorted(names + allowed)[:files_max]
    return names, total


def _scope(context: Context, path: str) -> tuple[str, list[str]]:
    """The folder to work in, and the arguments that say what to walk there."""
    real = paths.resolve(context, path)
    if not os.path.isdir(real):
        open_regular(real).close()
        folder, name = os.path.split(real)
        return folder, [f"./{name}"]
    with parent_of(as_folder(real)):
        pass  # fails if a loop of links kept part of the path from being resolved
    # Inside a repository, that option would also apply the ignore files of folders above it.
    in_git = any(os.path.exists(above / ".git") for above in (Path(real), *Path(real).parents))
    return real, [] if in_git else ["--no-require-git"]


async def _lines(context: Context, files: list[str], matching: tuple[str, ...]) -> bytes:
    """Matching lines under their files' names.

    ripgrep gets the files open: given a name, it would follow a link put there since the walk.
    """
    workspace = context.workspace
    names: dict[int, bytes] = {}
    found = bytearray()

    def open_all() -> None:
        for real in files:
            with suppress(FileNotFoundError):
                file = stack.enter_context(open_regular(real))
                names[file.fileno()] = os.fsencode(paths.shown(workspace, real))

    with ExitStack() as stack:
        await trio.to_thread.run_sync(open_all)
        if not names:
            return b""
        options = (
            *_LINES,
            *(() if context.exact else _LONG_LINES),
            *matching,
            *(f"/dev/fd/{fd}" for fd in names),
        )
        async with ripgrep(workspace, "/", *options, pass_fds=tuple(names)) as process:
            assert process.stdout
            async for chunk in process.stdout:
                found += chunk
                if len(found) > 2 * context.bytes_max:
                    break
    return re.sub(rb"(?m)^/dev/fd/(\d+)(?:\0|: )", lambda at: names[int(at[1])] + b"\n", found)
