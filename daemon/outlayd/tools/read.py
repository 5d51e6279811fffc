"""read_file: a bounded window on a UTF-8 file of any size."""

import codecs
import hashlib
import io
import os
from typing import BinaryIO

import trio
from msgspec import Struct

from outlayd.tools import paths
from outlayd.tools.base import Context, Output, ToolError
from outlayd.workspace.paths import open_regular

WHOLE_BYTES_MAX = 8_000_000  # a larger file is read in place, and cannot be edited
EMPTY = "[Empty file]"
IN_PART = "~"  # ends the stamp of a file of which only some was shown


class ReadFile(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    start: int | None = None
    end: int | None = None
    skip_bytes: int | None = None


async def read_file(context: Context, arguments: ReadFile) -> Output:
    return await trio.to_thread.run_sync(read, context, arguments, abandon_on_cancel=True)


def read(context: Context, arguments: ReadFile) -> Output:
    with paths.explained(arguments.path):
        real = paths.resolve(context, arguments.path)
        with open_regular(real) as file:
            if (data := whole(file)) is None:
                return Output(_window(context, file, arguments))
    text = _window(context, io.BytesIO(data), arguments)
    mark = stamp(data)
    body = data.removeprefix(codecs.BOM_UTF8)
    if body and text.encode() != body and context.seen.get(real) != mark:
        mark += IN_PART
    return Output(text, seen=(real, mark))


def whole(file: BinaryIO) -> bytes | None:
    return file.read() if os.fstat(file.fileno()).st_size <= WHOLE_BYTES_MAX else None


def stamp(data: bytes) -> str:
    """Of the content, as clocks are too coarse and `touch` changes nothing that matters."""
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def text_of(data: bytes, path: str, *, first_line: int = 1, final: bool = True) -> str:
    """Unless `final`, a character that the end of `data` cuts in two is left out."""
    if b"\0" in data:
        raise ToolError(f"{path} is not UTF-8 text: it has NUL bytes, as binary and UTF-16 do.")
    try:
        return codecs.utf_8_decode(data, "strict", final)[0]
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise ToolError(
            f"{path} is not UTF-8 text: byte {data[error.start]:#x} on line {line}. "
            "If it is text in another encoding, convert it with iconv."
        ) from None


def _window(context: Context, file: BinaryIO, arguments: ReadFile) -> str:
    start = arguments.start or 1
    end = arguments.end
    skip = arguments.skip_bytes or 0
    if start < 1 or not 0 <= skip < 2**60 or (end is not None and end < start):
        raise ToolError("Give 1 <= start <= end, and a skip_bytes that is not negative.")
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(3) != codecs.BOM_UTF8:
        file.seek(0)
    if file.tell() == size:
        return context.empty(EMPTY)
    _pass_lines(file, start - 1)
    offset = file.seek(skip, os.SEEK_CUR)
    data = file.read(context.bytes_max)
    if not data:
        file.seek(0)
        if b"\r" in (top := file.read(context.bytes_max)) and b"\n" not in top and start > 1:
            raise ToolError(f"{arguments.path} ends its lines in CR alone, so read it as one line.")
        raise ToolError(f"{arguments.path} ends before that.")

    lines = data.count(b"\n")
    if end is not None and end - start < lines:
        data = data.removesuffix(data.split(b"\n", end - start + 1)[-1])
    elif offset + len(data) < size:
        if lines:
            text = text_of(data[: data.rindex(b"\n") + 1], arguments.path, first_line=start)
            rest = f"The file has {size} bytes; read on with start={start + lines}"
            return text + context.cut(f"[Cut. {rest}]")
        text = text_of(data, arguments.path, first_line=start, final=False)
        skip += len(text.encode())
        rest = f"read on with start={start}, skip_bytes={skip}"
        return f"{text}\n" + context.cut(f"[Cut in a long line; {rest}]")
    return text_of(data, arguments.path, first_line=start)


def _pass_lines(file: BinaryIO, count: int) -> None:
    while count and (chunk := file.read(1 << 16)):
        trio.from_thread.check_cancelled()
        passed = min(count, chunk.count(b"\n"))
        count -= passed
        if not count:
            file.seek(-len(chunk.split(b"\n", passed)[-1]), os.SEEK_CUR)
