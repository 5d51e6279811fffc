"""One JSON object to a line, and the envelopes that the daemon sends."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

COMMAND_BYTES_MAX = 8 * 2**20


class Hello(Struct, tag="hello"):
    """The first line on every connection."""

    protocol: int
    revision: int
    schema_id: str
    version: str
    pid: int


class Result(Struct, tag="result"):
    id: str | int | None
    data: Raw


class Error(Struct, tag="error"):
    """`id` is null where the line was too broken to show one."""

    id: str | int | None
    code: str
    message: str


class EventLine(Struct, tag="event"):
    """`seq` is null for an event that is not stored."""

    session: str
    seq: int | None
    event: Raw


class ShuttingDown(Struct, tag="shutting_down"):
    """The daemon admits no new step, and will close this connection when it has drained."""

    restarting: bool


DaemonLine = Hello | Result | Error | EventLine | ShuttingDown


def line(message: object) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class LineSplitter:
    """Yields each whole line, or None, once, for a line that passes the limit and is dropped."""

    def __init__(self, line_bytes_max: int | None = None) -> None:
        self._line_bytes_max = line_bytes_max
        self._partial = bytearray()
        self._dropping = False

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if not self._dropping:
                self._partial += piece
                if self._line_bytes_max and len(self._partial) > self._line_bytes_max:
                    self._dropping = True
                    self._partial.clear()
                    yield None
            if number < len(pieces):
                whole = bytes(self._partial)
                self._dropping = False
                self._partial.clear()
                if whole.strip():
                    yield whole
