"""HTTP requests on httpcore2, and whether one that failed can have cost anything.

Its connections are used without its pool, which looks at every one of them for each request.
The client above it, httpx2, adds cookies, redirects and decoding, which a model call does not need.
"""

import contextlib
import re
import ssl
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import httpcore2
import trio
from httpcore2 import AsyncConnectionInterface as Connection

from outlay_protocol import __version__
from outlayd.providers.credentials import Credentials, Route, basic, host_of, login_of

CONNECT_TIMEOUT_S = 15
# Common servers hang up on an idle connection after 5 s. A request that crosses such a hang-up
# has an unknown outcome and is charged in full, so we give the connection up first.
IDLE_S_MAX = 4

_FAULTS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError)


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
    def line(self) -> tuple[object, ...]:
        """Targets on one line can share connections."""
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
    status: int
    headers: list[tuple[bytes, bytes]]
    chunks: AsyncIterator[bytes]
    timer: trio.CancelScope  # the reader may move its deadline

    async def read_up_to(self, bytes_max: int) -> bytes:
        """As much of the body as arrives."""
        body = bytearray()
        with contextlib.suppress(*_FAULTS):
            while len(body) < bytes_max and (chunk := await anext(self.chunks, b"")):
                body += chunk
        return bytes(body[:bytes_max])


class Connections:
    """The connection that was used last goes first, so that a burst's extra ones expire."""

    def __init__(self) -> None:
        self._idle: dict[object, deque[tuple[float, Connection]]] = {}
        self._tls: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    @contextlib.asynccontextmanager
    async def request(
        self, to: Target, body: bytes | None, timeout_s: float
    ) -> AsyncIterator[Response]:
        """A POST, or a GET if there is no body. Raises NotSent, Broken or trio.TooSlowError."""
        begun = sent = False

        async def upload() -> AsyncIterator[bytes]:
            """httpcore2 hides a failed write, but asks for more only after one that succeeded."""
            nonlocal begun, sent
            begun, timer.relative_deadline = True, timeout_s
            yield body or b""
            sent = True

        headers = [*to.headers, (b"content-length", b"%d" % len(body or b""))]
        method = b"GET" if body is None else b"POST"
        request = httpcore2.Request(method, to.url, headers=headers, content=upload())
        await self._close_idle(before=trio.current_time() - IDLE_S_MAX)
        connection = response = None
        try:
            with trio.move_on_after(CONNECT_TIMEOUT_S) as timer:
                while response is None:
                    connection = await self._take(to)
                    with contextlib.suppress(httpcore2.ConnectionNotAvailable):  # it was hung up
                        response = await connection.handle_async_request(request)
                chunks: AsyncGenerator[bytes] = aiter(response.stream)  # type: ignore[arg-type]
                async with contextlib.aclosing(chunks):
                    yield Response(response.status, response.headers, chunks, timer)
        except _FAULTS as error:
            raise (Broken(_cause(error)) if sent else _not_sent(error)) from None
        finally:
            if connection:
                await self._give_back(to, connection, response)
        if timer.cancelled_caught:
            raise trio.TooSlowError if begun else NotSent(f"no answer in {CONNECT_TIMEOUT_S}s")

    async def aclose(self) -> None:
        await self._close_idle(before=float("inf"))

    async def _take(self, to: Target) -> Connection:
        if idle := self._idle.get(to.line):
            return idle.pop()[1]
        proxy = _proxy(to.route.proxy) if to.route.proxy else None
        tls = None
        if to.url.scheme == b"https" or (proxy and proxy.url.scheme == b"https"):
            tls = await self._tls_context(to.route)
        if proxy:
            proxy.ssl_context = tls
        pool = httpcore2.AsyncConnectionPool(tls, proxy, network_backend=httpcore2.TrioBackend())
        return pool.create_connection(to.url.origin)

    async def _give_back(
        self, to: Target, connection: Connection, response: httpcore2.Response | None
    ) -> None:
        with trio.CancelScope(shield=True):
            if response:
                await response.aclose()
            if response and connection.is_available():
                self._idle.setdefault(to.line, deque()).append((trio.current_time(), connection))
            else:
                await connection.aclose()

    async def _close_idle(self, before: float) -> None:
        expired = []
        for line, idle in list(self._idle.items()):
            while idle and idle[0][0] < before:
                expired.append(idle.popleft()[1])
            if not idle:
                del self._idle[line]
        for connection in expired:
            with trio.CancelScope(shield=True):
                await connection.aclose()

    async def _tls_context(self, route: Route) -> ssl.SSLContext:
        trusted = (route.ca_file, route.ca_folder)
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, *trusted)
        return self._tls[trusted]


def _url(text: str, query: str = "") -> httpcore2.URL:
    parts = urlsplit(text)
    path = parts.path + (query and f"?{query}")
    return httpcore2.URL(scheme=parts.scheme, host=host_of(parts), port=parts.port, target=path)


def _proxy(text: str) -> httpcore2.Proxy:
    try:
        url, login = _url(text), login_of(urlsplit(text))
    except (ValueError, TypeError):
        raise NotSent("the proxy is not an http:// or https:// URL", permanent=True) from None
    return httpcore2.Proxy(url, headers={"proxy-authorization": basic(login)} if login else None)


def _load_certificates(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    if not (ca_file or ca_folder):
        import httpx2  # it knows each platform's trust store

        return httpx2.create_ssl_context(trust_env=False)  # the daemon's variables do not count
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except (OSError, ValueError) as error:
        cause = f"cannot load SSL_CERT_FILE {ca_file or ca_folder}: {error}"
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
    if re.match("Server disconnected|peer (unexpectedly )?closed", str(root)):
        return "the server hung up"
    return str(root) or type(root).__name__


def _root(error: BaseException) -> BaseException:
    """Each layer wraps what went wrong in an exception that says less."""
    while error.__cause__:
        error = error.__cause__
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
    return error
