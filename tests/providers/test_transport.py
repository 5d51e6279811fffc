import email.utils
import time

import pytest
import trio
import trio.testing

from outlayd.providers.messages import Usage
from tests.providers import wire
from tests.providers.support import (
    FULL,
    KEY,
    READ,
    USAGE,
    call,
    settled,
    streaming,
)
from tests.providers.wire import ANTHROPIC, APIS, CHAT, RESPONSES, Scripted, event

every_api = pytest.mark.parametrize("api", APIS)


@every_api
@pytest.mark.parametrize("slash", ["", "/"])
async def test_a_call_reaches_its_endpoint_with_its_key(server, transport, api, slash):
    server.handler, shown = streaming(api), []
    reply = await call(transport, f"{server.url}/v1{slash}", api, on_text=shown.append)
    assert (reply.text, reply.tool_calls, reply.usage) == (FULL.text, (READ,), USAGE)
    assert "".join(shown) == FULL.text
    (exchange,) = server.exchanges
    assert (exchange.method, wire.API_BY_PATH[exchange.path]) == ("POST", api)
    assert exchange.headers["authorization"] == f"Bearer {KEY}"
    assert ("anthropic-version" in exchange.headers) == (api == ANTHROPIC)


@pytest.mark.parametrize(("output", "stop"), [(499, "clean"), (500, "length")])
async def test_a_completed_response_that_used_its_whole_cap_was_cut(
    server, transport, output, stop
):
    server.handler = streaming(RESPONSES, Scripted("Hi", usage=Usage(9, output=output)))
    assert (await call(transport, server.url, RESPONSES)).stop == stop


async def test_text_is_shown_before_the_reply_ends(server, transport):
    events, seen = wire.render(CHAT, Scripted("one two", piece_chars=4)), trio.Event()

    async def handler(exchange):
        await exchange.events(events[:2], end=False)
        await seen.wait()
        await exchange.events(events[2:])

    server.handler = handler
    assert (await call(transport, server.url, on_text=lambda _: seen.set())).text == "one two"


async def test_a_body_that_ends_by_hanging_up_is_read(server, transport):
    async def handler(exchange):
        await exchange.stream.send_all(
            b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(wire.render(CHAT, FULL))
        )
        await exchange.hang_up()

    server.handler = handler
    assert (await call(transport, server.url)).usage == USAGE


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "free", "says"),
    [
        (429, error("Slow down"), "transient", True, "Slow down"),
        (408, b"", "transient", True, "HTTP 408"),
        (503, b"<html><h1>Down</h1></html>", "transient", True, "HTTP 503: Down"),
        (529, error("Overloaded"), "transient", True, "Overloaded"),
        (500, error("Oops"), "transient", False, "Oops"),
        (504, b"\xff\xfe", "transient", False, "HTTP 504"),
        (400, {"detail": "Bad field"}, "permanent", True, "Bad field"),
        (400, error("No", metadata={"raw": "upstream said"}), "permanent", True, "upstream said"),
        (401, error(f"Wrong key {KEY}"), "permanent", True, "check LOCAL_KEY"),
        (400, [error("API key not valid.")], "permanent", True, "check LOCAL_KEY"),
        (402, error("Pay"), "permanent", True, "add credit"),
        (429, error("No", code="insufficient_quota"), "permanent", True, "add credit"),
        (
            429,
            error("No", details={"code": "enforced_spend_limit_reached"}),
            "permanent",
            True,
            "add credit",
        ),
        (404, {"error": "no such model"}, "permanent", True, "check the model's name"),
        (500, error("tools param requires --jinja flag"), "permanent", False, "cannot call tools"),
        (
            400,
            error("Unsupported: 'max_tokens'. Use 'max_completion_tokens'"),
            "permanent",
            True,
            "output_cap_field",
        ),
        (400, error("prompt is too long: 9 > 8"), "overflow", True, "9 > 8"),
        (400, error("No", code="context_length_exceeded"), "overflow", True, "No"),
        (400, error("The maximum context length is 8"), "overflow", True, "is 8"),
        (400, error("No", type="exceed_context_size_error"), "overflow", True, "No"),
        (413, b"", "overflow", True, "HTTP 413"),
        (
            200,
            {"choices": [{"message": {"content": "Hi"}}]},
            "permanent",
            False,
            "not an event stream",
        ),
        (200, b"<!doctype html>", "permanent", False, "not an event stream"),
        (200, error("Busy", code=503), "transient", False, "Busy"),
        (200, b"", "transient", False, "ended early"),
    ],
)
async def test_an_error_says_whether_to_retry_what_it_cost_and_what_to_do(
    server, transport, status, body, kind, free, says
):
    server.handler = lambda exchange: exchange.respond(status, body)
    failure = await call(transport, server.url)
    assert (failure.kind, failure.usage) == (kind, Usage() if free else None)
    assert says in failure.message
    assert KEY not in failure.message
    assert (failure.unreachable, len(server.exchanges)) == (False, 1)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "1e12"}, 86_400),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({"retry-after": email.utils.formatdate(2e9 + 90, usegmt=True)}, 90),
    ],
)
async def test_the_servers_retry_time_is_passed_on(
    server, transport, monkeypatch, headers, seconds
):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    server.handler = lambda exchange: exchange.respond(429, b"", headers)
    assert (await call(transport, server.url)).retry_after_s == seconds


@pytest.mark.parametrize(
    ("status", "advice", "kind"), [(500, "false", "permanent"), (400, "true", "transient")]
)
async def test_the_server_may_say_whether_to_retry(server, transport, status, advice, kind):
    server.handler = lambda exchange: exchange.respond(status, b"", {"x-should-retry": advice})
    assert (await call(transport, server.url)).kind == kind


async def test_a_redirect_is_not_followed(server, transport):
    server.handler = lambda exchange: exchange.respond(307, b"", {"location": f"{server.url}/x"})
    failure = await call(transport, server.url)
    assert (failure.kind, failure.usage, len(server.exchanges)) == ("permanent", Usage(), 1)


async def test_an_endless_error_becomes_one_short_printable_line(server, transport):
    async def handler(exchange):
        await exchange.stream.send_all(b"HTTP/1.1 400 X\r\n\r\n")
        while True:
            await exchange.stream.send_all(b"bad\x1b[2J\n" * 1000)

    server.handler = handler
    message = (await call(transport, server.url)).message
    assert message.isprintable() and "bad" in message and len(message) < 700


@pytest.mark.parametrize(
    ("api", "keep_alive"),
    [
        (CHAT, None),
        (CHAT, b": busy\n\n"),
        (CHAT, event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})),
        (ANTHROPIC, event({"type": "ping"})),
        (RESPONSES, event({"type": "response.in_progress", "response": {}})),
    ],
)
async def test_silence_and_keep_alives_time_out(clock, server, transport, api, keep_alive):
    async def handler(exchange):
        while True:
            if keep_alive:
                await exchange.events([keep_alive], end=False)
            await settled()
            clock.jump(100)

    server.handler = handler
    failure = await call(transport, server.url, api)
    assert (failure.kind, failure.usage) == ("transient", None)
    assert "providers.local.timeout is 10min" in failure.message
    assert 600 <= trio.current_time() <= 700


@pytest.mark.parametrize(("pieces", "finishes"), [(8, True), (20, False)])
async def test_a_slow_reply_goes_on_but_not_for_ever(clock, server, transport, pieces, finishes):
    async def handler(exchange):
        events = wire.render(CHAT, Scripted("Yes", thinking="x" * pieces * 3, piece_chars=3))
        for data in events[1:-2]:
            clock.jump(50)
            await exchange.events([data], end=False)
            await settled()
        await exchange.events(events[-2:])

    server.handler = handler
    outcome = await call(transport, server.url, toml='timeout = "60s"')
    assert outcome.text == "Yes" if finishes else "timed out" in outcome.message


@pytest.mark.parametrize(("missing", "wait_s", "usage"), [(0, 2, USAGE), (2, 31, None)])
async def test_a_finished_reply_does_not_wait_long_for_the_rest(
    clock, server, transport, missing, wait_s, usage
):
    async def handler(exchange):
        await exchange.events(wire.render(CHAT, FULL)[: -missing or None], end=False)
        await settled()
        clock.jump(wait_s)

    server.handler = handler
    reply = await call(transport, server.url)
    assert (reply.text, reply.usage) == (FULL.text, usage)


async def test_secrets_in_the_base_url_are_sent_and_never_shown(server, transport):
    server.handler = lambda e: e.respond(404, f"{e.path} {e.headers} p@ssword".encode())
    url = server.url.replace("//", "//me:p%40ssword@") + "/v1?key=hush-hush"
    message = (await call(transport, url, toml="# no key")).message
    assert server.exchanges[0].path == "/v1/chat/completions?key=hush-hush"
    assert server.exchanges[0].headers["authorization"] == "Basic bWU6cEBzc3dvcmQ="
    assert not any(secret in message for secret in ("ssword", "hush", "bWU6cEBzc3dvcmQ"))
