"""HTTP requests on httpcore2, and whether one that failed can have cost anything.

httpcore2 does the connecting, the proxies, TLS and HTTP. This module adds two things:

- A failure is `NotSent` until the last byte of the request is written, and `Broken` after that.
  The first costs nothing, and the second is charged.
- Idle connections wait on a stack for each server. httpcore2's pool looks at all its connections
  for each request, which doubles the cost of a call when 500 are in flight.
"""

import contextlib
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import httpcore2
import trio
from httpcore2 import AsyncConnectionInterface as Connection

from outlay_protocol import __version__
from outlayd.providers.credentials import Credentials, basic, host_of, login_of
from outlayd.routes import Route, tls_context

CONNECT_TIMEOUT_S = 15
# Common servers hang up on an idle connection after 5 s. A request that crosses such a hang-up
# has an unknown outcome and is charged in full, so we give the connection up first.
IDLE_S_MAX = 4

_FAULTS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError)
_HUNG_UP = "Server disconnected|peer (unexpectedly )?closed"  # in httpcore2's words, and h11's


class NotSent(Exception):
    """The server surely did not get the whole request."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


class Broken(Exception):
    """The request left, and the response did not arrive whole."""


class Target(NamedTuple):
    """Where requests go, and the headers that they all carry."""

    url: httpcore2.URL
    route: Route
    headers: list[tuple[bytes, bytes]]

    @property
    def pool_key(self) -> tuple[object, ...]:
        """Targets with the same key can share connections."""
        return self.url.scheme, self.url.host, self.url.port, self.route


def target(url: str, credentials: Credentials, headers: Mapping[str, str] | None = None) -> Target:
    fields = {
        "host": urlsplit(url).netloc,
        "user-agent": f"outlay/{__version__}",
        "content-type": "application/json",
        "accept-encoding": "identity",
        "authorization": credentials.authorization,
        **(headers or {}),
    }
    encoded = [(name.encode(), value.encode()) for name, value in fields.items() if value]
    return Target(_url(url, credentials.query), credentials.route, encoded)


class Response(NamedTuple):
    """A response whose body is still arriving."""

    status: int
    headers: list[tuple[bytes, bytes]]  # their names as the server spelled them
    chunks: AsyncIterator[bytes]
    timer: trio.CancelScope  # the reader may move its deadline

    async def read_up_to(self, bytes_max: int) -> bytes:
        """As much of the body as arrives."""
        body = bytearray()
        with contextlib.suppress(*_FAULTS):
            while len(body) < bytes_max and (chunk := await anext(self.chunks, b"")):
                body += chunk
        return bytes(body[:bytes_max])


class _Upload:
    """A request's body, which notes how far the sending got, and starts the reply's time-out.

    httpcore2 hides a failed write, as the server may still say why it hung up. But it asks for
    the body only once it is connected, and for more of it only after a write that succeeded.
    """

    def __init__(self, body: bytes, timer: trio.CancelScope, timeout_s: float) -> None:
        self._body = body
        self._timer = timer
        self._timeout_s = timeout_s
        self.started = False
        self.finished = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self.started = True
        self._timer.relative_deadline = self._timeout_s
        yield self._body
        self.finished = True


class _Idle(NamedTuple):
    """A connection between requests. Closing its socket ends it, with nothing to wait for."""

    connection: Connection
    socket: trio.socket.SocketType
    since: float


class Connections:
    """A pool of connections. The last one used goes first, so that a burst's extra ones expire."""

    def __init__(self) -> None:
        self._idle: dict[object, deque[_Idle]] = {}
        self._tls: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    @contextlib.asynccontextmanager
    async def request(
        self, to: Target, body: bytes | None, timeout_s: float
    ) -> AsyncIterator[Response]:
        """A POST, or a GET if there is no body. Raises NotSent, Broken or trio.TooSlowError."""
        method = b"GET" if body is None else b"POST"
        headers = [*to.headers, (b"content-length", b"%d" % len(body or b""))]
        timer = trio.move_on_after(CONNECT_TIMEOUT_S)
        upload = _Upload(body or b"", timer, timeout_s)
        request = httpcore2.Request(method, to.url, headers=headers, content=upload)
        try:
            with timer:
                connection, response = await self._send(to, request)
                chunks = response.aiter_stream()
                try:
                    yield Response(response.status, response.headers, chunks, timer)
                finally:
                    with trio.CancelScope(shield=True):
                        await chunks.aclose()
                        await self._release(to, connection, response)
        except _FAULTS as error:
            raise (Broken(_cause(error)) if upload.finished else _not_sent(error)) from None
        if timer.cancelled_caught:
            if not upload.started:
                raise NotSent(f"no answer in {CONNECT_TIMEOUT_S}s")
            raise trio.TooSlowError

    def close(self) -> None:
        self._close_idle(before=float("inf"))

    async def _send(
        self, to: Target, request: httpcore2.Request
    ) -> tuple[Connection, httpcore2.Response]:
        """Returns when the response's head has arrived."""
        while True:
            connection = self._take_idle(to) or await self._new_connection(to)
            try:
                return connection, await connection.handle_async_request(request)
            except httpcore2.ConnectionNotAvailable:
                continue  # the server hung up while it was idle, and nothing was sent
            except BaseException:
                with trio.CancelScope(shield=True):
                    await connection.aclose()
                raise

    async def _release(
        self, to: Target, connection: Connection, response: httpcore2.Response
    ) -> None:
        await response.aclose()
        if connection.is_available() and _nothing_follows(response):
            socket = response.extensions["network_stream"].get_extra_info("socket")
            idle = _Idle(connection, socket, since=trio.current_time())
            self._idle.setdefault(to.pool_key, deque()).append(idle)
        else:
            await connection.aclose()

    def _take_idle(self, to: Target) -> Connection | None:
        self._close_idle(before=trio.current_time() - IDLE_S_MAX)
        stack = self._idle.get(to.pool_key)
        return stack.pop().connection if stack else None

    def _close_idle(self, before: float) -> None:
        for key, stack in list(self._idle.items()):
            while stack and stack[0].since < before:
                stack.popleft().socket.close()
            if not stack:
                del self._idle[key]

    async def _new_connection(self, to: Target) -> Connection:
        """It connects at its first request."""
        proxy = _proxy(to.route.proxy) if to.route.proxy else None
        tls = None
        if to.url.scheme == b"https" or (proxy and proxy.url.scheme == b"https"):
            tls = await self._tls_context(to.route)
        if proxy:
            proxy.ssl_context = tls
        factory = httpcore2.AsyncConnectionPool(tls, proxy, network_backend=httpcore2.TrioBackend())
        return factory.create_connection(to.url.origin)

    async def _tls_context(self, route: Route) -> ssl.SSLContext:
        trusted = (route.ca_file, route.ca_folder)
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, route)
        return self._tls[trusted]


def _nothing_follows(response: httpcore2.Response) -> bool:
    """Whether the server sent no more than this response.

    Anything more would be read as the answer to the next request, and a stray 408 would make a
    billed call look free. httpcore2 has no public way to ask, so if its insides change, no
    connection is reused.
    """
    try:
        unread, _ = response.stream._connection._h11_state.trailing_data  # type: ignore[union-attr]
    except AttributeError:
        return False
    return not unread


def _url(text: str, query: str = "") -> httpcore2.URL:
    parts = urlsplit(text)
    path = f"{parts.path}?{query}" if query else parts.path
    return httpcore2.URL(
        scheme=parts.scheme, host=host_of(parts), port=parts.port, target=path.encode()
    )


def _proxy(text: str) -> httpcore2.Proxy:
    try:
        url = _url(text)
    except ValueError:
        raise NotSent("the proxy is not an http:// or https:// URL", permanent=True) from None
    login = login_of(urlsplit(text))
    return httpcore2.Proxy(url, headers={"proxy-authorization": basic(login)} if login else None)


def _load_certificates(route: Route) -> ssl.SSLContext:
    try:
        return tls_context(route)
    except (OSError, ValueError) as error:
        cause = f"cannot load SSL_CERT_FILE {route.ca_file or route.ca_folder}: {error}"
        raise NotSent(cause, permanent=True) from None


def _not_sent(error: Exception) -> NotSent:
    if isinstance(error, httpcore2.ProxyError):
        status = str(error).partition(" ")[0]
        return NotSent(f"the proxy answered HTTP {status}", permanent=status in ("403", "407"))
    if isinstance(root := _root(error), ssl.SSLCertVerificationError):
        return NotSent(f"{root}; SSL_CERT_FILE names the certificates to trust", permanent=True)
    return NotSent(_cause(error))


def _cause(error: Exception) -> str:
    root = _root(error)
    if isinstance(root, ConnectionRefusedError):
        return "connection refused; is the server running?"
    if re.match(_HUNG_UP, str(root)):
        return "the server hung up"
    return str(root) or type(root).__name__


def _root(error: BaseException) -> BaseException:
    """The first cause. Each layer wraps what went wrong in an exception that says less."""
    while error.__cause__:
        error = error.__cause__
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
    return error
