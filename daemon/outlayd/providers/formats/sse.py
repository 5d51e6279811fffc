"""Server-sent events, from bytes to each event's data. Every format names its events in the data.

The data stays bytes, which is what the JSON decoder reads fastest.
"""

from collections.abc import Iterator

EVENT_BYTES_MAX = 16 << 20


class EventTooLarge(ValueError):
    pass


class EventSplitter:
    def __init__(self) -> None:
        self._line = bytearray()  # begun and not yet ended
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that this chunk completes, up to one that is too large."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        for line in lines:
            self._check_size(line)
            if not line:
                if self._data:
                    yield b"\n".join(self._data)
                    self._data = []
                    self._data_bytes = 0
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2].strip())
                self._data_bytes += len(line)
            elif line.startswith(b"error:"):  # not in the standard; older llama.cpp sends it
                yield b'{"error":%s}' % line.partition(b":")[2]
        self._check_size(self._line)

    def _check_size(self, line: bytes | bytearray) -> None:
        if len(line) + self._data_bytes > EVENT_BYTES_MAX:
            raise EventTooLarge

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
