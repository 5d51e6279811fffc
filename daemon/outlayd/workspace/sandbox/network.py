"""The sandbox's only ways out: a web proxy, and the allowed ports of this machine.

The daemon listens on sockets of the sandbox's own loopback, and makes the real connections itself.
No name is looked up before it is allowed, as a look-up can carry data too.
"""

import base64
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from outlayd.routes import Route, tls_context
from outlayd.sites import Site, parse_site

CONNECTIONS_MAX = 256  # at once, on one listener; more wait their turn
CONNECT_TIMEOUT_S = 30
_CHUNK_BYTES = 2**17
_FOR_THE_PROXY = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"expect")
_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, h11.ProtocolError)

# Raises Barred, or gives the person's own route to a site.
Gate = Callable[[Site], Awaitable[Route]]


class Barred(Exception):
    """Its message is the proxy's answer."""


def local_addresses(allowed: Iterable[Site]) -> list[tuple[str, int]]:
    """Where to listen in the sandbox, so that a port of this machine has its usual address."""
    usual = ["127.0.0.1", "::1"] if _has_ipv6() else ["127.0.0.1"]
    addresses = {
        (address, site.port)
        for site in allowed
        if site.is_local and site.port
        for address in (usual if site.host == "localhost" else [site.host])
    }
    return sorted(addresses)


def _has_ipv6() -> bool:
    with suppress(OSError), socket.socket(socket.AF_INET6) as trial:
        trial.bind(("::1", 0))
        return True
    return False


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def listen(fresh: socket.socket, address: tuple[str, int]) -> trio.SocketListener:
    fresh.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    fresh.bind(address)
    fresh.listen(1024)
    return trio.SocketListener(trio.socket.from_stdlib_socket(fresh.dup()))


async def serve_port(listener: trio.SocketListener) -> NoReturn:
    """Pass each connection on to the same port of this machine."""
    address, port = listener.socket.getsockname()[:2]
    host = "localhost" if address in ("127.0.0.1", "::1") else address

    async def forward(client: trio.SocketStream) -> None:
        async with await trio.open_tcp_stream(host, port) as server:
            await _relay(client, server)

    await _serve(listener, forward)


async def serve_proxy(listener: trio.SocketListener, gate: Gate) -> NoReturn:
    await _serve(listener, lambda client: _proxy(client, gate))


async def _serve(
    listener: trio.SocketListener, handle: Callable[[trio.SocketStream], Awaitable[None]]
) -> NoReturn:
    places = trio.Semaphore(CONNECTIONS_MAX)

    async def serve_one(client: trio.SocketStream) -> None:
        with suppress(*_BROKEN), client.socket:
            await handle(client)
        places.release()

    with listener.socket:
        async with trio.open_nursery() as connections:
            while True:
                await places.acquire()
                try:
                    connections.start_soon(serve_one, await listener.accept())
                except OSError:  # the daemon has no descriptor to spare just now
                    places.release()
                    await trio.sleep(0.1)
    raise AssertionError("it ends only by being cancelled")


async def _proxy(client: trio.SocketStream, gate: Gate) -> None:
    """One request: a tunnel, or plain HTTP. The next may be for another host, so it is not read."""
    reader = h11.Connection(h11.SERVER)
    request = await _next_event(reader, client)
    if not isinstance(request, h11.Request):
        return
    is_tunnel = request.method == b"CONNECT"
    try:
        site, url = _destination(request.target.decode("latin-1"), is_tunnel)
        route = await gate(site)
        async with _connected(site, route, is_tunnel) as server:
            if is_tunnel:
                await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                await server.send_all(reader.trailing_data[0])
                await _relay(client, server)
            else:
                await _exchange(reader, client, _onward(request, url, route.proxy), server)
    except Barred as barred:
        body = f"{barred}\n".encode()
        head = f"HTTP/1.1 403 Barred by the sandbox\r\nContent-Length: {len(body)}\r\n"
        await client.send_all(f"{head}Connection: close\r\n\r\n".encode() + body)


def _destination(target: str, is_tunnel: bool) -> tuple[Site, SplitResult]:
    try:
        url = urlsplit(f"//{target}" if is_tunnel else target)
        site = parse_site(url.netloc)
    except ValueError as error:
        raise Barred(f"That is no address: {error}") from None
    if "*" in site.host or not (is_tunnel or url.scheme == "http"):
        raise Barred("That is no address of a web site.")
    return Site(site.host, site.port or (443 if is_tunnel else 80)), url


def _onward(request: h11.Request, url: SplitResult, upstream: str | None) -> h11.Request:
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = _end_to_end(request)
    headers += [(b"Host", url.netloc.encode()), (b"Connection", b"close"), *_login(upstream)]
    target = f"http://{url.netloc}{path}" if upstream else path
    return h11.Request(method=request.method, target=target.encode("latin-1"), headers=headers)


async def _exchange(
    inner: h11.Connection, client: trio.SocketStream, request: h11.Request, server: trio.abc.Stream
) -> None:
    """Pass one request on, and its response back."""
    outer = h11.Connection(h11.CLIENT)
    await server.send_all(outer.send(request))
    if inner.they_are_waiting_for_100_continue:
        await client.send_all(inner.send(h11.InformationalResponse(status_code=100, headers=[])))
    await _pass_body(inner, client, outer, server)
    while isinstance(head := await _next_event(outer, server), h11.InformationalResponse):
        pass
    if isinstance(head, h11.Response):
        headers = [*_end_to_end(head), (b"Connection", b"close")]
        response = h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
        await client.send_all(inner.send(response))
        await _pass_body(outer, server, inner, client)


async def _pass_body(
    reader: h11.Connection, source: trio.abc.Stream, writer: h11.Connection, sink: trio.abc.Stream
) -> None:
    while isinstance(event := await _next_event(reader, source), h11.Data):
        await sink.send_all(writer.send(event))
    await sink.send_all(writer.send(h11.EndOfMessage()))


def _end_to_end(head: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    return [pair for pair in head.headers.raw_items() if pair[0].lower() not in _FOR_THE_PROXY]


async def _next_event(reader: h11.Connection, stream: trio.abc.Stream) -> object:
    while (event := reader.next_event()) is h11.NEED_DATA:
        reader.receive_data(bytes(await stream.receive_some(_CHUNK_BYTES)))
    return event


def _login(upstream: str | None) -> list[tuple[bytes, bytes]]:
    url = urlsplit(upstream or "")
    if not url.username:
        return []
    login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]


@asynccontextmanager
async def _connected(site: Site, route: Route, is_tunnel: bool) -> AsyncIterator[trio.abc.Stream]:
    upstream = route.proxy
    try:
        with trio.fail_after(CONNECT_TIMEOUT_S):
            server = await (_open_proxy(upstream, route) if upstream else _open_directly(site))
    except (OSError, ValueError, trio.TooSlowError) as error:
        through = " through the user's proxy" if upstream else ""
        raise Barred(f"{site} is allowed, but cannot be reached{through}: {error}") from None
    try:
        if upstream and is_tunnel:
            await _ask_for_tunnel(server, site, upstream)
        yield server
    finally:
        await trio.aclose_forcefully(server)


async def _open_directly(site: Site) -> trio.abc.Stream:
    assert site.port
    found = await trio.socket.getaddrinfo(site.host, site.port, type=socket.SOCK_STREAM)
    problem = OSError("its name leads to a link-local address, where clouds hand out credentials")
    for address in dict.fromkeys(str(one[4][0]) for one in found):
        parsed = ipaddress.ip_address(address)
        if (getattr(parsed, "ipv4_mapped", None) or parsed).is_link_local and address != site.host:
            continue
        try:
            with trio.move_on_after(CONNECT_TIMEOUT_S / min(len(found), 6)):
                return await trio.open_tcp_stream(address, site.port)
            problem = TimeoutError("it does not answer")
        except OSError as error:
            problem = error
    raise problem


async def _open_proxy(upstream: str, route: Route) -> trio.abc.Stream:
    url = urlsplit(upstream)
    if url.scheme == "http" and url.hostname:
        return await trio.open_tcp_stream(url.hostname, url.port or 80)
    if url.scheme == "https" and url.hostname:
        context = await trio.to_thread.run_sync(tls_context, route)
        return await trio.open_ssl_over_tcp_stream(
            url.hostname, url.port or 443, https_compatible=True, ssl_context=context
        )
    raise ValueError("only http:// and https:// proxies can be used")


async def _ask_for_tunnel(proxy: trio.abc.Stream, site: Site, upstream: str) -> None:
    connection = h11.Connection(h11.CLIENT)
    headers = [(b"Host", str(site).encode()), *_login(upstream)]
    head = connection.send(h11.Request(method="CONNECT", target=str(site), headers=headers))
    await proxy.send_all(head + connection.send(h11.EndOfMessage()))
    response = await _next_event(connection, proxy)
    if not (isinstance(response, h11.Response) and response.status_code < 300):
        raise Barred(f"{site} is allowed, but the user's proxy refused it.")


async def _relay(one: trio.abc.Stream, other: trio.abc.Stream) -> None:
    async def pump(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
        try:
            await _pump(source, sink)
        except _BROKEN:
            directions.cancel_scope.cancel()

    async with trio.open_nursery() as directions:
        directions.start_soon(pump, one, other)
        directions.start_soon(pump, other, one)


async def _pump(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
    while data := await source.receive_some(_CHUNK_BYTES):
        await sink.send_all(data)
    if isinstance(sink, trio.abc.HalfCloseableStream):
        await sink.send_eof()
