"""One HTTP/1.1 connection: h11 on a trio stream.

The clients that are built on h11 add about a fifth to a turn's CPU, and none says whether a request
that failed had left whole, which decides what it is charged.
"""

import ssl
from collections.abc import Sequence
from contextlib import suppress

import h11
import trio

Headers = Sequence[tuple[bytes, bytes]]

FAULTS = (OSError, trio.BrokenResourceError, h11.ProtocolError)
HEAD_BYTES_MAX = 100 * 1024
COPIED_BYTES_MAX = 100_000  # up to here, copying a body costs less than a second write


class Connection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = stream.socket
        self._stream: trio.abc.Stream = stream
        self._http = h11.Connection(h11.CLIENT, HEAD_BYTES_MAX)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """With the server, or after a CONNECT, with what the server has connected to."""
        stream = trio.SSLStream(
            self._stream, context, server_hostname=host.removesuffix("."), https_compatible=True
        )
        await stream.do_handshake()
        self._stream, self._http = stream, h11.Connection(h11.CLIENT, HEAD_BYTES_MAX)

    async def send(self, method: bytes, target: bytes, headers: Headers, body: bytes) -> bool:
        """Whether all of it left. If not, the server may still have said why."""
        http = self._http
        head = http.send(h11.Request(method=method, target=target, headers=list(headers)))
        body = http.send(h11.Data(body))
        http.send(h11.EndOfMessage())
        with suppress(trio.BrokenResourceError):
            for data in [head + body] if len(body) < COPIED_BYTES_MAX else [head, body]:
                await self._stream.send_all(data)
            return True
        http.send_failed()
        return False

    async def receive_head(self) -> h11.Response:
        while not isinstance(event := self._http.next_event(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                await self._receive()
        return event

    async def receive_body(self) -> bytes:
        """All that has come since the last call. Nothing is the end."""
        http = self._http
        pieces: list[bytes | bytearray] = []
        while http.their_state is h11.SEND_BODY:
            try:
                event = http.next_event()
            except h11.RemoteProtocolError:
                if pieces:  # they may be the whole reply; if not, it is seen to end early
                    break
                raise
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif pieces:
                break
            elif event is h11.NEED_DATA:
                await self._receive()
        return b"".join(pieces)

    @property
    def hung_up(self) -> bool:
        return self._http.trailing_data[1]

    def recycle(self) -> bool:
        """Get ready for another request, if both sides have ended this one cleanly."""
        http = self._http
        if clean := http.our_state is http.their_state is h11.DONE and not any(http.trailing_data):
            http.start_next_cycle()
        return clean

    @property
    def is_stale(self) -> bool:
        """An idle connection has nothing to read but the server's hang-up."""
        return self._socket.is_readable()

    def close(self) -> None:
        self._socket.close()

    async def _receive(self) -> None:
        self._http.receive_data(bytes(await self._stream.receive_some()))
