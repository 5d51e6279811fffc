"""HTTP requests, direct or through a proxy, and whether one that failed can have cost anything."""

import contextlib
import ssl
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import trio

from outlay_protocol import __version__
from outlayd.providers.credentials import Credentials, Route, basic, host_of, login_of
from outlayd.providers.http import FAULTS, Connection, Headers

CONNECT_TIMEOUT_S = 15
# Common servers hang up on an idle connection after 5 s. A request that crosses such a hang-up
# has an unknown outcome and is charged in full, so we give the connection up first.
IDLE_S_MAX = 4


class NotSent(Exception):
    """The server surely did not get the whole request."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


class Broken(Exception):
    """The request left, and the response did not arrive whole."""


class _Server(NamedTuple):
    host: str
    port: int
    secure: bool
    login: str = ""  # a proxy's

    @classmethod
    def at(cls, url: SplitResult) -> "_Server":
        secure = url.scheme == "https"
        return cls(host_of(url), url.port or (443 if secure else 80), secure, login_of(url))

    @property
    def proxy_headers(self) -> Headers:
        return [(b"proxy-authorization", basic(self.login).encode())] if self.login else []


class _Line(NamedTuple):
    """Requests on one line can share connections."""

    server: _Server
    proxy: _Server | None
    route: Route


class Target(NamedTuple):
    """Where requests go, and the headers that they all carry."""

    line: _Line
    path: bytes
    headers: Headers


def target(url: str, credentials: Credentials, headers: Mapping[str, str] | None = None) -> Target:
    parts, route = urlsplit(url), credentials.route
    fields = {
        "host": parts.netloc,
        "user-agent": f"outlay/{__version__}",
        "content-type": "application/json",
        "accept-encoding": "identity",
        "authorization": credentials.authorization,
        **(headers or {}),
    }
    encoded = [(name.encode(), value.encode()) for name, value in fields.items() if value]
    path = parts.path + (credentials.query and f"?{credentials.query}")
    try:
        proxy = _Server.at(urlsplit(route.proxy)) if route.proxy else None
    except ValueError:
        raise NotSent("the proxy is not an http:// or https:// URL", permanent=True) from None
    server = _Server.at(parts)
    if proxy and not server.secure:  # it is forwarded, not tunnelled
        path, encoded = f"http://{parts.netloc}{path}", [*encoded, *proxy.proxy_headers]
    return Target(_Line(server, proxy, route), path.encode(), encoded)


class Response(NamedTuple):
    status: int
    headers: Headers  # their names in lower case
    read: Callable[[], Awaitable[bytes]]  # the next of the body; nothing is its end
    timer: trio.CancelScope  # the reader may move its deadline

    async def read_up_to(self, bytes_max: int) -> bytes:
        """As much of the body as arrives."""
        body = bytearray()
        with contextlib.suppress(*FAULTS):
            while len(body) < bytes_max and (chunk := await self.read()):
                body += chunk
        return bytes(body[:bytes_max])


class Connections:
    """The connection that was used last goes first, so that a burst's extra ones expire."""

    def __init__(self) -> None:
        self._idle: dict[_Line, deque[tuple[float, Connection]]] = {}
        self._tls: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    @contextlib.asynccontextmanager
    async def request(
        self, to: Target, body: bytes | None, timeout_s: float
    ) -> AsyncIterator[Response]:
        """A POST, or a GET if there is no body. Raises NotSent, Broken or trio.TooSlowError."""
        headers = [*to.headers, (b"content-length", b"%d" % len(body or b""))]
        method, sent = b"GET" if body is None else b"POST", False
        connection = self._take_idle(to.line) or await self._connect(to.line)
        try:
            with trio.CancelScope(relative_deadline=timeout_s) as timer:
                sent = await connection.send(method, to.path, headers, body or b"")
                head = await connection.receive_head()
                yield Response(head.status_code, head.headers, connection.receive_body, timer)
        except FAULTS as error:
            cause = "the server hung up" if connection.hung_up else _cause(error)
            raise Broken(cause) if sent else NotSent(cause) from None
        finally:
            if connection.recycle():
                self._idle.setdefault(to.line, deque()).append((trio.current_time(), connection))
            else:
                connection.close()
        if timer.cancelled_caught:
            raise trio.TooSlowError

    def close(self) -> None:
        self._close_idle(before=float("inf"))

    def _take_idle(self, line: _Line) -> Connection | None:
        self._close_idle(before=trio.current_time() - IDLE_S_MAX)
        while idle := self._idle.get(line):
            connection = idle.pop()[1]
            if not connection.is_stale:
                return connection
            connection.close()
        return None

    def _close_idle(self, before: float) -> None:
        for line, idle in list(self._idle.items()):
            while idle and idle[0][0] < before:
                idle.popleft()[1].close()
            if not idle:
                del self._idle[line]

    async def _connect(self, line: _Line) -> Connection:
        server, proxy, route = line
        first = proxy or server
        try:
            with trio.fail_after(CONNECT_TIMEOUT_S), contextlib.ExitStack() as unless_ready:
                connection = Connection(await trio.open_tcp_stream(first.host, first.port))
                unless_ready.callback(connection.close)
                if first.secure:
                    await connection.start_tls(await self._tls_context(route), first.host)
                if proxy and server.secure:
                    await _tunnel(connection, proxy, server)
                    await connection.start_tls(await self._tls_context(route), server.host)
                unless_ready.pop_all()
        except trio.TooSlowError:
            raise NotSent(f"no answer in {CONNECT_TIMEOUT_S}s") from None
        except FAULTS as error:
            untrusted = isinstance(_root(error), ssl.SSLCertVerificationError)
            remedy = "; SSL_CERT_FILE names the certificates to trust" * untrusted
            raise NotSent(_cause(error) + remedy, permanent=untrusted) from None
        return connection

    async def _tls_context(self, route: Route) -> ssl.SSLContext:
        trusted = (route.ca_file, route.ca_folder)
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, *trusted)
                self._tls[trusted].set_alpn_protocols(["http/1.1"])
        return self._tls[trusted]


async def _tunnel(connection: Connection, proxy: _Server, server: _Server) -> None:
    host = f"[{server.host}]" if ":" in server.host else server.host
    address = f"{host}:{server.port}".encode()
    await connection.send(b"CONNECT", address, [(b"host", address), *proxy.proxy_headers], b"")
    status = (await connection.receive_head()).status_code
    if status >= 300:
        raise NotSent(f"the proxy answered HTTP {status}", permanent=status in (403, 407))


def _load_certificates(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    if not (ca_file or ca_folder):
        import httpx2  # it knows each platform's trust store

        return httpx2.create_ssl_context(trust_env=False)  # the daemon's variables do not count
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except (OSError, ValueError) as error:
        cause = f"cannot load SSL_CERT_FILE {ca_file or ca_folder}: {error}"
        raise NotSent(cause, permanent=True) from None


def _cause(error: Exception) -> str:
    root = _root(error)
    if isinstance(root, ConnectionRefusedError):
        return "connection refused; is the server running?"
    return str(root) or type(root).__name__


def _root(error: BaseException) -> BaseException:
    """trio wraps what went wrong in an exception that says less."""
    while error.__cause__:
        error = error.__cause__
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
    return error
