"""HTTP connections that are kept alive between calls.

This uses httpcore2, the layer under httpx2: a model call needs no cookies, redirects or content
decoding, and each layer costs CPU on every streamed event. A shared pool looks at all its
connections on every request, so idle ones wait here instead, each in a pool of its own, and the
most recently used goes first.
"""

import contextlib
import ssl
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import httpcore2
import trio

from outlay_protocol import __version__
from outlayd.providers.credentials import Credentials, Route

CONNECT_TIMEOUT_S = 15
# Common servers hang up on an idle connection after 5 s. A request that crosses such a hang-up
# has an unknown outcome and is charged in full, so we give the connection up first.
IDLE_S_MAX = 4

NOT_CONNECTED = (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError)
NETWORK_ERRORS = (*NOT_CONNECTED, httpcore2.NetworkError, httpcore2.ProtocolError, OSError)


class Unusable(Exception):
    """A proxy or certificate setting that no connection can be made with."""


class Target(NamedTuple):
    """Where requests go, and the headers that they all carry."""

    url: httpcore2.URL
    headers: list[tuple[bytes, bytes]]
    route: Route


def target(url: str, credentials: Credentials, headers: Mapping[str, str] | None = None) -> Target:
    fields = {
        "host": urlsplit(url).netloc,
        "user-agent": f"outlay/{__version__}",
        "content-type": "application/json",
        "accept-encoding": "identity",
        "authorization": credentials.authorization,
        **(headers or {}),
    }
    return Target(
        httpcore2.URL(f"{url}?{credentials.query}" if credentials.query else url),
        [(name.encode(), value.encode()) for name, value in fields.items() if value],
        credentials.route,
    )


class Connections:
    def __init__(self) -> None:
        self._idle: dict[object, deque[tuple[float, httpcore2.AsyncConnectionPool]]] = {}
        self._tls: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    @contextlib.asynccontextmanager
    async def request(self, to: Target, body: bytes | None) -> AsyncIterator[httpcore2.Response]:
        """A POST, or a GET if there is no body. No redirect is followed."""
        await self._close_idle(before=trio.current_time() - IDLE_S_MAX)
        key = (to.url.scheme, to.url.host, to.url.port, to.route)
        idle = self._idle.get(key)
        pool = idle.pop()[1] if idle else await self._open(to)
        request = httpcore2.Request(
            b"GET" if body is None else b"POST",
            to.url,
            headers=[*to.headers, (b"content-length", b"%d" % len(body or b""))],
            content=body,
            extensions={"timeout": {"connect": CONNECT_TIMEOUT_S}},
        )
        try:
            response = await pool.handle_async_request(request)
            try:
                yield response
            finally:
                await response.aclose()
        except BaseException:
            with trio.CancelScope(shield=True):
                await pool.aclose()
            raise
        self._idle.setdefault(key, deque()).append((trio.current_time(), pool))

    async def aclose(self) -> None:
        await self._close_idle(before=float("inf"))

    async def _close_idle(self, before: float) -> None:
        expired = []
        for key, idle in list(self._idle.items()):
            while idle and idle[0][0] < before:
                expired.append(idle.popleft()[1])
            if not idle:
                del self._idle[key]
        for pool in expired:
            with trio.CancelScope(shield=True):
                await pool.aclose()

    async def _open(self, to: Target) -> httpcore2.AsyncConnectionPool:
        proxy = _proxy(to.route.proxy) if to.route.proxy else None
        if proxy and proxy.url.scheme == b"https":
            proxy.ssl_context = await self._tls_context(to.route)
        tls = await self._tls_context(to.route) if to.url.scheme == b"https" else None
        return httpcore2.AsyncConnectionPool(ssl_context=tls, proxy=proxy, max_connections=1)

    async def _tls_context(self, route: Route) -> ssl.SSLContext:
        trusted = (route.ca_file, route.ca_folder)
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, *trusted)
        return self._tls[trusted]


def chunks_of(response: httpcore2.Response) -> contextlib.aclosing[AsyncGenerator[bytes]]:
    return contextlib.aclosing(response.aiter_stream())


async def read_some(response: httpcore2.Response, bytes_max: int) -> bytes:
    """The body, or its start."""
    body = bytearray()
    async with chunks_of(response) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > bytes_max:
                break
    return bytes(body[:bytes_max])


def _proxy(url: str) -> httpcore2.Proxy:
    with contextlib.suppress(ValueError, TypeError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            login = unquote(parts.username or "").encode(), unquote(parts.password or "").encode()
            address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            return httpcore2.Proxy(address, auth=login if any(login) else None)
    raise Unusable(
        "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// URL: "
        "change it, or add the server to NO_PROXY"
    )


def _load_certificates(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    if not (ca_file or ca_folder):
        import httpx2

        return httpx2.create_ssl_context(trust_env=False)  # the daemon's variables do not count
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except (OSError, ValueError) as error:
        raise Unusable(f"cannot load SSL_CERT_FILE ({ca_file or ca_folder}): {error}") from None
