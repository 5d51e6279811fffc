"""The socket: bad lines, keys, events and slow readers."""

import stat
import tracemalloc

import pytest
import trio

from outlay import DaemonUnavailable, Refused
from outlay_protocol import commands, events
from outlay_protocol.framing import COMMAND_BYTES_MAX
from outlayd.server import connection, dispatch, listener
from tests.providers import wire
from tests.support.provider import fan_out, say
from tests.support.raw import Raw

BAD_LINES = [
    (b"nonsense", "bad_request"),
    (b"\xff\xfe", "bad_request"),
    (b"[1]", "bad_request"),
    (b'{"id":1}', "bad_request"),
    (b'{"type":"sudo"}', "unknown_command"),
    (b'{"type":"get_status"}', "bad_request"),
    (b'{"type":"get_status","session":"s_1","extra":1}', "bad_request"),
    (b'{"type":"get_status","session":"s_99"}', "not_found"),
    (b'{"type":"get_status","session":"\' or 1=1 --"}', "not_found"),
    (b'{"type":"get_status","session":"\\ud800"}', "bad_request"),
    (b'{"type":"set_token_budget","session":"s_1","tokens":NaN}', "bad_request"),
    (b'{"type":"set_token_budget","session":"s_1","tokens":-1}', "bad_amount"),
    (b'{"type":"set_token_budget","session":"s_1","tokens":1e400}', "bad_request"),
    (b'{"type":"set_token_budget","session":"s_1","tokens":true}', "bad_request"),
    (b'{"type":"attach","session":"s_1","after":999}', "bad_request"),
    (b'{"type":"list_sessions","directory":"/a\\u0000b"}', "bad_request"),
    (b'{"type":"start_run","prompt":"x","directory":"relative"}', "bad_request"),
    (b'{"type":"start_run","prompt":"x","directory":"/a\\u0000b"}', "bad_request"),
    (b'{"type":"start_run","prompt":" ","directory":"/"}', "bad_request"),
    (b'{"type":"x","y":' + b"[" * 200_000, "bad_request"),
    (b"x" * (COMMAND_BYTES_MAX + 1), "line_too_long"),
]


async def test_a_bad_line_gets_an_error_and_the_connection_and_the_data_stay(world):
    status = await world.run(tokens="400k")
    raw = await Raw.connect(world)
    for text, code in BAD_LINES:
        assert (await raw.ask(text)).get("code") == code, text[:80]
    answer = await raw.ask(b'{"type":"get_status","id":"last","session":"s_1"}\r')
    assert (answer["id"], answer["data"]["answer"]) == ("last", "done")
    assert await world.status(status) == status


async def test_the_daemon_speaks_first_on_a_socket_that_only_its_user_can_open(world):
    hello = (await Raw.connect(world)).hello
    assert (hello["revision"], hello["schema_id"]) == (commands.REVISION, commands.SCHEMA_ID)
    socket = world.home.socket
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket, socket.parent)] == [0o600, 0o700]


async def test_the_same_key_returns_the_first_result_even_after_a_crash(world):
    first = await world.begin(key="once")
    await world.wait(first)
    await world.restart()
    assert (await world.begin(key="once")).run == first.run
    assert len(world.provider.turns) == 1
    with pytest.raises(Refused, match="another command"):
        await world.begin("other", key="once")


async def test_other_commands_pass_a_wait(world):
    world.provider.script = lambda turn: trio.sleep_forever()
    status, raw = await world.begin(), await Raw.connect(world)
    await raw.stream.send_all(b'{"type":"wait","id":1,"session":"s_1"}\n')
    assert (await raw.ask({"type": "stop", "id": 2, "session": status.session}))["id"] == 2
    assert (await raw.read())["data"]["state"] == "stopped"


async def test_losing_a_client_stops_only_the_tree_that_was_tied_to_it(world):
    world.provider.script = lambda turn: trio.sleep_forever()
    free, tied = await world.begin(), await world.begin(stop_on_disconnect=True)
    world.client.close()
    assert (await world.wait(tied)).state == "stopped"
    assert (await world.status(free)).state == "running"


async def test_a_connection_past_the_limit_is_refused_at_once(world, monkeypatch):
    monkeypatch.setattr(listener, "CONNECTIONS_MAX", 2)
    held = [await Raw.connect(world) for _ in range(2)]
    with pytest.raises(DaemonUnavailable, match="already has 2 connections"):
        await world.client.hello()
    assert (await held[0].ask({"type": "get_daemon_status"}))["type"] == "result"


async def test_a_wait_past_the_limit_is_refused_until_one_is_answered(world, monkeypatch):
    monkeypatch.setattr(connection, "WAITS_MAX", 1)
    world.provider.script = lambda turn: trio.sleep_forever()
    status, raw = await world.begin(), await Raw.connect(world)
    await raw.stream.send_all(b'{"type":"wait","id":1,"session":"s_1"}\n')
    wait = {"type": "wait", "id": 2, "session": status.session}
    assert (await raw.ask(wait))["code"] == "limit_reached"
    await world.call(commands.Stop(session=status.session))
    assert (await raw.read())["id"] == 1
    assert (await raw.ask(wait))["data"]["state"] == "stopped"


async def test_a_line_with_no_end_is_refused_before_it_ends_and_is_not_kept(world):
    raw, mebibyte = await Raw.connect(world), b"x" * 2**20
    tracemalloc.start()
    try:
        for _ in range(8 * COMMAND_BYTES_MAX // len(mebibyte)):
            await raw.stream.send_all(mebibyte)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * COMMAND_BYTES_MAX
    assert (await raw.read())["code"] == "line_too_long"
    assert (await raw.ask(b'\n{"type":"get_daemon_status"}'))["type"] == "result"


@pytest.mark.parametrize("field", [b"type", b"id", b"unknown"])
def test_a_field_that_is_refused_is_not_first_built(field):
    text = b'{"type":"stop","%s":[%s[]]}' % (field, b"[]," * 500_000)
    tracemalloc.start()
    try:
        assert dispatch.decode(text).code == "bad_request"
        assert tracemalloc.get_traced_memory()[1] < 2 * len(text)
    finally:
        tracemalloc.stop()


async def test_a_roots_words_stream_before_its_reply_ends(world):
    heard = trio.Event()

    async def script(turn):
        await turn.exchange.events([wire.chunk(content="Hé"), wire.chunk(content="llo")], end=False)
        await heard.wait()
        await turn.exchange.events([wire.chunk("stop", content=" you"), wire.DONE])

    world.provider.script, text = script, ""
    status = await world.begin()
    async with world.client.follow(commands.Attach(session=status.session, after=0)) as stream:
        async for event in stream:
            if isinstance(event, events.TextDelta):
                text = text[: event.offset] + event.text
                if text == "Héllo":
                    heard.set()
            elif isinstance(event, events.Replied):
                break
    assert event.text == "Héllo you"


async def test_a_stream_has_each_stored_event_once_across_crashes(world):
    world.provider.script = fan_out(4, 10)
    status, heard = await world.begin(), []
    async with world.client.follow(commands.Attach(session=status.session, after=0)) as stream:
        async for event in stream:
            if not isinstance(event, events.TextDelta | events.StatusUpdate):
                heard.append(event)
                assert stream.seq == len(heard)
                if len(heard) in (10, 30, 50):
                    await world.restart()
            if isinstance(event, events.TreeEnded):
                break
    assert heard == await world.events(status)
    started = [event.call for event in heard if isinstance(event, events.ToolStarted)]
    assert len(set(started)) == 40


async def test_a_client_that_does_not_read_costs_no_memory_and_catches_up(world):
    released, count = trio.Event(), 50_000

    async def script(turn):
        await released.wait()
        return say("the end")

    async def read_all(raw):
        seqs = []
        while True:
            line = await raw.read()
            seqs += filter(None, [line.get("seq")])
            if line["event"]["type"] == "tree_ended":
                assert seqs == list(range(1, count + 4))
                return

    world.provider.script = script
    status = await world.begin()
    reader, sleeper = await Raw.connect(world), await Raw.connect(world)
    for raw in (reader, sleeper):
        await raw.ask({"type": "attach", "session": status.session, "after": 0})
    session = world.daemon.sessions.get(status.session)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_all, reader)
        for batch in range(10):
            if batch == 8:
                tracemalloc.start()
            for _ in range(count // 10):
                session.feed.emit(events.Noted("x" * 300))
            await world.daemon.store.commit()
        released.set()
        assert (await world.wait(status)).answer == "the end"
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/outlayd/*")])
    tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces) < 1_500_000  # those events alone are 3 MB
    await read_all(sleeper)


@pytest.mark.parametrize("comes_back", [False, True])
async def test_a_tied_tree_waits_for_its_client_after_a_crash(wall_clock, world, comes_back):
    world.provider.script = lambda turn: trio.sleep_forever()
    status = await world.begin(stop_on_disconnect=True)
    await world.provider.until(lambda: world.provider.turns)
    await world.restart()
    world.provider.script = lambda turn: say("went on")
    assert (await world.status(status)).runs[0].waiting_for == "client"
    if not comes_back:
        await wall_clock.set(wall_clock.now() + 60)
    ended = (await world.wait(status)).state, len(world.provider.turns)
    assert ended == (("done", 2) if comes_back else ("stopped", 1))
