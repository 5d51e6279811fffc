"""HTTP/1.1 connections that are kept alive between calls.

This is h11, the parser under httpx2, on trio's streams. A model call needs no cookies, redirects
or content decoding, and the layers above h11 double its CPU. They also hide two things that we
use: which events came in one read, and whether a failed request ever left whole.
"""

import contextlib
import ssl
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
import trio

from outlay_protocol import __version__
from outlayd.providers.credentials import Credentials, Route, basic, login_of

CONNECT_TIMEOUT_S = 15
# Common servers hang up on an idle connection after 5 s. A request that crosses such a hang-up
# has an unknown outcome and is charged in full, so we give the connection up first.
IDLE_S_MAX = 4

_FAULTS = (OSError, trio.BrokenResourceError, h11.RemoteProtocolError)


class NotSent(Exception):
    """The server surely did not get the request."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


class Broken(Exception):
    """The request left, and the response did not arrive whole."""


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    @classmethod
    def of(cls, url: str) -> "Address":
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("not an HTTP URL")
        tls = parts.scheme == "https"
        return cls(parts.hostname.encode("idna").decode(), parts.port or (443 if tls else 80), tls)


class Target(NamedTuple):
    """Where requests go, and the headers that they all carry."""

    server: Address
    route: Route
    path: str
    headers: list[tuple[bytes, bytes]]


def target(url: str, credentials: Credentials, headers: Mapping[str, str] | None = None) -> Target:
    parts, server, route = urlsplit(url), Address.of(url), credentials.route
    forwarded = route.proxy and not server.tls  # else the proxy sees only a tunnel
    fields = {
        "host": parts.netloc,
        "user-agent": f"outlay/{__version__}",
        "content-type": "application/json",
        "accept-encoding": "identity",
        "authorization": credentials.authorization,
        **(_proxy(route)[1] if forwarded else {}),
        **(headers or {}),
    }
    path = (url if forwarded else parts.path) + (credentials.query and f"?{credentials.query}")
    return Target(server, route, path, [(k.encode(), v.encode()) for k, v in fields.items() if v])


class Connection:
    def __init__(self, stream: trio.abc.Stream, socket: trio.socket.SocketType) -> None:
        self.socket = socket
        self._stream = stream
        self._http = h11.Connection(h11.CLIENT)

    async def request(self, to: Target, body: bytes | None) -> h11.Response:
        """A POST, or a GET if there is no body."""
        headers = [*to.headers, (b"content-length", b"%d" % len(body or b""))]
        method = b"GET" if body is None else b"POST"
        return await self.exchange(
            h11.Request(method=method, target=to.path, headers=headers), body or b""
        )

    async def exchange(self, head: h11.Request, body: bytes) -> h11.Response:
        http, sent = self._http, False
        data = b"".join((http.send(head), http.send(h11.Data(body)), http.send(h11.EndOfMessage())))
        # A server may refuse a request before it has read it all, so look for an answer anyway.
        with contextlib.suppress(*_FAULTS):
            await self._stream.send_all(data)
            sent = True
        try:
            while type(event := http.next_event()) is not h11.Response:
                if event is h11.NEED_DATA:
                    http.receive_data(bytes(await self._stream.receive_some()))
        except _FAULTS as error:
            raise (Broken if sent else NotSent)(_cause(error, http)) from None
        return event

    async def read(self) -> bytes:
        """All of the body that has arrived, waiting for some. Empty only at its end."""
        http, pieces = self._http, list[bytes | bytearray]()
        try:
            while True:
                event = http.next_event()
                if type(event) is h11.Data:
                    pieces.append(event.data)
                elif pieces or self.at_end:
                    break
                else:
                    http.receive_data(bytes(await self._stream.receive_some()))
        except _FAULTS as error:
            if not pieces:  # else the next read meets the fault again
                raise Broken(_cause(error, http)) from None
        return b"".join(pieces)

    @property
    def at_end(self) -> bool:
        return self._http.their_state in (h11.DONE, h11.MUST_CLOSE, h11.CLOSED)

    async def read_up_to(self, bytes_max: int) -> bytes:
        body = bytearray()
        while not self.at_end and len(body) < bytes_max:
            body += await self.read()
        return bytes(body[:bytes_max])

    def renew(self) -> bool:
        """Readies the connection for another request, if it can take one."""
        http = self._http
        if http.our_state is http.their_state is h11.DONE and http.trailing_data == (b"", False):
            http.start_next_cycle()
            return True
        return False


class Connections:
    """The connection that was used last goes first, so that a burst's extra ones expire."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Address, Route], deque[tuple[float, Connection]]] = {}
        self._tls: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    async def take(self, to: Target) -> Connection:
        """A connection that the caller must give back."""
        self._close_idle(before=trio.current_time() - IDLE_S_MAX)
        idle = self._idle.get((to.server, to.route))
        while idle:
            connection = idle.pop()[1]
            if not connection.socket.is_readable():  # all that it could have to say is goodbye
                return connection
            connection.socket.close()
        try:
            return await self._open(to.server, to.route)
        except trio.TooSlowError:
            raise NotSent(f"no answer in {CONNECT_TIMEOUT_S}s") from None
        except (*_FAULTS, Broken) as error:
            untrusted = isinstance(error.__cause__, ssl.SSLCertVerificationError)
            remedy = "; SSL_CERT_FILE names the certificates to trust" if untrusted else ""
            raise NotSent(_cause(error) + remedy, permanent=untrusted) from None

    def give_back(self, to: Target, connection: Connection) -> None:
        if connection.renew():
            idle = self._idle.setdefault((to.server, to.route), deque())
            idle.append((trio.current_time(), connection))
        else:
            connection.socket.close()

    def close(self) -> None:
        self._close_idle(before=float("inf"))

    def _close_idle(self, before: float) -> None:
        for key, idle in list(self._idle.items()):
            while idle and idle[0][0] < before:
                idle.popleft()[1].socket.close()
            if not idle:
                del self._idle[key]

    async def _open(self, server: Address, route: Route) -> Connection:
        first, proxy_headers = _proxy(route) if route.proxy else (server, {})
        tls = await self._tls_context(route) if first.tls or server.tls else None
        with trio.fail_after(CONNECT_TIMEOUT_S), contextlib.ExitStack() as on_failure:
            tcp = await trio.open_tcp_stream(first.host, first.port)
            on_failure.callback(tcp.socket.close)
            stream = await _secured(tcp, tls, first) if tls and first.tls else tcp
            if tls and route.proxy and server.tls:
                await _tunnel(Connection(stream, tcp.socket), server, proxy_headers)
                stream = await _secured(stream, tls, server)
            on_failure.pop_all()
        return Connection(stream, tcp.socket)

    async def _tls_context(self, route: Route) -> ssl.SSLContext:
        trusted = (route.ca_file, route.ca_folder)
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, *trusted)
        return self._tls[trusted]


def _proxy(route: Route) -> tuple[Address, dict[str, str]]:
    """The proxy's address, and the headers that are meant for it."""
    try:
        login = login_of(urlsplit(route.proxy or ""))
        return Address.of(route.proxy or ""), {"proxy-authorization": basic(login)} if login else {}
    except ValueError:
        raise NotSent("the proxy is not an http:// or https:// URL", permanent=True) from None


async def _tunnel(proxy: Connection, server: Address, headers: Mapping[str, str]) -> None:
    authority = f"[{server.host}]" if ":" in server.host else server.host
    authority += f":{server.port}"
    fields = [("host", authority), *headers.items()]
    head = h11.Request(method="CONNECT", target=authority, headers=fields)
    status = (await proxy.exchange(head, b"")).status_code
    if status >= 300:
        raise NotSent(f"the proxy answered HTTP {status}", permanent=status in (403, 407))


async def _secured(stream: trio.abc.Stream, tls: ssl.SSLContext, to: Address) -> trio.abc.Stream:
    secured = trio.SSLStream(
        stream, tls, server_hostname=to.host.removesuffix("."), https_compatible=True
    )
    await secured.do_handshake()
    return secured


def _load_certificates(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    if not (ca_file or ca_folder):
        import httpx2  # it knows each platform's trust store

        return httpx2.create_ssl_context(trust_env=False)  # the daemon's variables do not count
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except (OSError, ValueError) as error:
        cause = f"cannot load SSL_CERT_FILE {ca_file or ca_folder}: {error}"
        raise NotSent(cause, permanent=True) from None


def _cause(error: BaseException, http: h11.Connection | None = None) -> str:
    if http and http.trailing_data[1]:
        return "the server hung up"
    while error.__cause__:  # trio wraps what went wrong in exceptions that say less
        error = error.__cause__
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
    if isinstance(error, ConnectionRefusedError):
        return "connection refused; is the server running?"
    return str(error) or type(error).__name__
