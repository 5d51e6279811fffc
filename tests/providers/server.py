"""A scripted HTTP server on loopback, in the test's own trio loop."""

import contextlib
from dataclasses import dataclass

import h11
import trio
from msgspec.json import encode

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


@dataclass
class Exchange:
    """One request, and the ways to answer it."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    stream: trio.abc.Stream
    began: bool = False

    async def events(self, events, end=True):
        """Sends events in one write, each as a chunk of its own."""
        head, self.began = b"" if self.began else STREAM_HEAD, True
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in events)
        await self.stream.send_all(head + chunks + (b"0\r\n\r\n" if end else b""))

    async def respond(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else encode(body)
        fields = {"content-length": len(body), **(headers or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        await self.stream.send_all(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body)

    async def hang_up(self):
        await self.stream.aclose()


class Server:
    """`handler` is an async function of an `Exchange`."""

    def __init__(self, handler=None, tls=None):
        self.handler, self.tls = handler, tls
        self.exchanges = []
        self.connections = self.open_connections = 0

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listeners[0].socket.getsockname()[1]
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        await nursery.start(trio.serve_listeners, self._serve, listeners)
        return self

    async def _serve(self, stream):
        self.connections += 1
        self.open_connections += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while exchange := await _receive(stream):
                self.exchanges.append(exchange)
                await self.handler(exchange)
        self.open_connections -= 1


async def _receive(stream):
    http, body = h11.Connection(h11.SERVER), bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            if not (data := await stream.receive_some()):
                return None
            http.receive_data(data)
        elif isinstance(event, h11.Request):
            head = event
        else:
            body += event.data
    headers = {name.decode(): value.decode() for name, value in head.headers}
    return Exchange(head.method.decode(), head.target.decode(), headers, bytes(body), stream)
