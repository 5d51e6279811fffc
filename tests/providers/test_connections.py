"""Connections: their reuse, and what losing one costs."""

import pytest
import trio
import trio.testing

from outlayd.providers.credentials import Credentials
from outlayd.providers.messages import Failure, Usage
from tests.providers import wire
from tests.providers.support import (
    FULL,
    USAGE,
    call,
    model_of,
    refusing_address,
    settled,
    streaming,
)
from tests.providers.wire import APIS, CHAT, Scripted

every_api = pytest.mark.parametrize("api", APIS)


async def listening(nursery, handler):
    """The address of a server that need not speak HTTP."""
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, handler, listeners)
    return f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"


async def test_no_connection_costs_nothing(transport):
    with refusing_address() as address:
        failure = await call(transport, f"http://{address}")
    assert (failure.kind, failure.usage, failure.unreachable) == ("transient", Usage(), True)
    assert address in failure.message and "is the server running?" in failure.message


@pytest.mark.parametrize(
    ("answer", "kind"),
    [(b"", "transient"), (b"HTTP/1.1 413 X\r\ncontent-length: 0\r\n\r\n", "overflow")],
)
async def test_a_request_that_was_refused_before_it_left_whole_costs_nothing(
    nursery, transport, answer, kind
):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    model = model_of(CHAT, base_url=f"http://{await listening(nursery, refuse)}")
    failure = await transport.send(model, Credentials(), bytes(32 << 20), print)
    assert (failure.kind, failure.usage) == (kind, Usage())


async def test_a_handshake_that_never_ends_costs_nothing(clock, nursery, transport):
    async def stall(stream):
        await stream.receive_some()
        clock.jump(16)
        await trio.sleep_forever()

    url = f"https://{await listening(nursery, stall)}"
    failure = await call(transport, url, toml='timeout = "5s"')
    assert (failure.kind, failure.usage, failure.unreachable) == ("transient", Usage(), True)
    assert "no answer in 15s" in failure.message


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n"])
async def test_a_request_without_an_answer_has_an_unknown_cost(server, transport, answer):
    async def handler(exchange):
        await exchange.stream.send_all(answer)
        await exchange.hang_up()

    server.handler = handler
    failure = await call(transport, server.url)
    assert (failure.kind, failure.usage, failure.unreachable) == ("transient", None, False)


@every_api
async def test_a_connection_lost_midway_is_a_failure_of_unknown_cost(server, transport, api):
    async def handler(exchange):
        events = wire.render(api, Scripted("Half and more", usage=USAGE, piece_chars=4))
        await exchange.events(events[: 2 if api == CHAT else 3], end=False)
        await exchange.hang_up()

    server.handler, shown = handler, []
    failure = await call(transport, server.url, api, on_text=shown.append)
    assert failure == Failure(
        "transient", "local/m: the connection broke: the server hung up", None
    )
    assert shown == ["Half"]


async def test_a_connection_lost_after_the_last_event_loses_nothing(server, transport):
    async def handler(exchange):
        await exchange.events(wire.render(CHAT, FULL), end=False)
        await exchange.hang_up()

    server.handler = handler
    assert (await call(transport, server.url)).usage == USAGE


async def test_a_connection_is_reused_until_it_has_been_idle_too_long(clock, server, transport):
    server.handler, opened = streaming(), []
    for idle_s in (0, 3, 3, 4.5):
        clock.jump(idle_s)
        await call(transport, server.url)
        opened.append(server.connections)
    assert opened == [1, 1, 1, 2]


async def test_a_connection_that_the_server_closed_costs_no_attempt(server, transport):
    async def handler(exchange):
        await streaming()(exchange)
        await exchange.hang_up()

    server.handler = handler
    for _ in range(3):
        assert (await call(transport, server.url)).usage == USAGE
        await settled()
    assert len(server.exchanges) == 3


async def test_cancelling_and_closing_leave_no_connection(server, transport):
    async def handler(exchange):
        if len(server.exchanges) == 20:
            all_here.set()
        await all_here.wait()
        await streaming()(exchange)

    server.handler, all_here = handler, trio.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(call, transport, server.url)
    server.handler = lambda exchange: exchange.events(wire.render(CHAT, FULL)[:4], end=False)
    with trio.CancelScope() as scope:
        await call(transport, server.url, on_text=lambda _: scope.cancel())
    await settled()
    assert (scope.cancelled_caught, server.open_connections) == (True, 19)
    transport.close()
    await settled()
    assert server.open_connections == 0


BODY = b"".join(wire.render(CHAT, FULL))
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n" % len(BODY)
SIZED = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n" % len(BODY)


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        pytest.param(SIZED + b"\r\n" + BODY, 1, id="sized"),
        pytest.param(b"HTTP/1.1 103 Hints\r\n\r\n" + SIZED + b"\r\n" + BODY, 1, id="hints"),
        pytest.param(SIZED + b"connection: close\r\n\r\n" + BODY, 2, id="last"),
        pytest.param(SIZED + b"\r\n" + BODY + b"HTTP/1.1 408 X\r\n\r\n", 2, id="more after it"),
        pytest.param(CHUNKED + BODY + b"\r\nno chunk\r\n", 2, id="bad framing after it"),
    ],
)
async def test_a_connection_is_reused_only_after_a_clean_end(
    server, transport, answer, connections
):
    server.handler = lambda exchange: exchange.stream.send_all(answer)
    for _ in range(2):
        assert (await call(transport, server.url)).usage == USAGE
    assert server.connections == connections


async def test_a_body_may_end_with_its_connection(server, transport):
    async def handler(exchange):
        await exchange.stream.send_all(b"HTTP/1.0 200 OK\r\n\r\n" + BODY)
        await exchange.hang_up()

    server.handler = handler
    assert (await call(transport, server.url)).usage == USAGE


async def test_a_head_that_never_ends_is_given_up(server, transport):
    server.handler = lambda exchange: exchange.stream.send_all(SIZED + b"a: b\r\n" * 50_000)
    failure = await call(transport, server.url)
    assert (failure.kind, failure.usage) == ("transient", None)
