"""The schema against the types, each revision against the last, and gating in both directions."""

import copy
import json
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest
import trio

from outlay import AsyncClient, CapabilityUnavailable, OutlayError
from outlay_protocol import commands
from outlay_protocol.commands import REVISION, SCHEMA_ID, command_table
from outlay_protocol.framing import Hello
from outlay_protocol.paths import Home
from outlay_protocol.schema import generate, schema_id
from tests.protocol.publish import REFERENCE, ROOT, frozen, reference
from tests.support import fake_daemon
from tests.support.provider import call, fan_out, say, use
from tests.support.raw import Raw

REVISIONS = range(1, REVISION + 1)


def samples(revision, work="/", nowhere=""):
    text = (Path(__file__).parent / f"samples/revision-{revision}.jsonl").read_text()
    text = text.replace("$WORK", str(work)).replace("$NOWHERE", nowhere)
    return [json.loads(one) for one in text.splitlines()]


def conforms(value, reference, schema):
    return jsonschema_rs.is_valid({**reference, "$defs": schema["$defs"]}, value)


def breaks(old, new):
    """How `new` is more than an addition to `old`."""
    for table in ("x-commands", "x-events"):
        yield from (name for name, row in old[table].items() if new[table].get(name) != row)
    for name, row in new["x-commands"].items():
        if name not in old["x-commands"] and row["since"] != new["x-revision"]:
            yield f"{name} is not marked as new"
    for name, before in old["$defs"].items():
        after = new["$defs"].get(name, {"properties": {}, "required": None})
        if after["required"] != before["required"]:
            yield f"what {name} requires"
        for field in before["properties"] | after["properties"]:
            was, now = before["properties"].get(field), after["properties"].get(field)
            if was is not None and was != now:
                yield f"{name}.{field}"
            is_command = before.get("additionalProperties") is False
            if was is None and is_command and now.get("x-since") != new["x-revision"]:
                yield f"{name}.{field} is not marked as new"


def test_the_types_have_not_drifted_from_the_schema():
    assert generate() == frozen(REVISION), "raise REVISION, then run `make schema`"
    assert schema_id(generate()) == SCHEMA_ID
    assert REFERENCE.read_text() == reference()
    assert len(list((ROOT / "schema").glob("*.json"))) == REVISION


@pytest.mark.parametrize("revision", REVISIONS[1:])
def test_a_revision_only_adds(revision):
    assert list(breaks(frozen(revision - 1), frozen(revision))) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda schema: schema["x-commands"].pop("wait"),
        lambda schema: schema["x-commands"]["get_inbox"].update(since=1),
        lambda schema: schema["$defs"]["Status"]["properties"].pop("answer"),
        lambda schema: schema["$defs"]["Status"]["properties"]["state"]["enum"].append("odd"),
        lambda schema: schema["$defs"]["Wait"]["required"].append("run"),
        lambda schema: schema["$defs"]["Wait"]["properties"].update(unmarked={}),
    ],
)
def test_a_change_that_is_no_addition_is_noticed(damage):
    schema = copy.deepcopy(frozen(2))
    damage(schema)
    assert list(breaks(frozen(1), schema))


async def test_every_command_has_a_handler_and_a_sample_in_its_revision(world):
    handlers = world.tasks.listener._dispatcher._handlers
    for tag, kind in command_table().items():
        assert hasattr(handlers[tag], tag)
        assert tag in {sample["type"] for sample in samples(kind.since)}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_each_revisions_lines_work_on_todays_daemon(world, revision):
    def script(turn):
        return say("ok") if turn.results or turn.task != "go" else use(write)

    write = call("write_file", path="new", content="x")
    world.provider.script = script
    world.configure(tables="[agents.nightly]")
    schema, raw = frozen(revision), await Raw.connect(world)
    for sample in samples(revision, world.work, world.environment["OLLAMA_HOST"]):
        row, answer = schema["x-commands"][sample["type"]], await raw.ask(sample)
        assert conforms(sample, row["request"], schema)
        assert (answer["type"], answer["id"]) == ("result", sample.get("id")), answer
        assert conforms(answer["data"], row["result"], schema)
    heard = [one["event"] for one in raw.passed if one["type"] == "event"]
    known = [event for event in heard if event["type"] in schema["x-events"]]
    assert known
    assert all(conforms(event, schema["x-events"][event["type"]], schema) for event in known)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_client_writes_no_byte_that_a_daemon_lacks(scratch, nursery, revision):
    home, received, schema = Home.at(scratch), bytearray(), frozen(revision)

    async def old_daemon(stream):
        async for data in stream:
            received.extend(data)
            await stream.send_all(b'{"type":"error","id":null,"code":"heard","message":""}\n')

    hello = Hello(1, revision, schema_id(schema), "0.0.1", 1)
    await fake_daemon.serve(nursery, home, hello, old_daemon)
    async with AsyncClient(home, environment={}, start=False) as client:
        for sample in (one for later in REVISIONS for one in samples(later)):
            kind, row = command_table()[sample["type"]], schema["x-commands"].get(sample["type"])
            known = row is not None and conforms(sample, row["request"], schema)
            received.clear()
            with pytest.raises(OutlayError) as raised:
                await client.call(msgspec.convert(sample, kind))
            fields = [await client.supports(kind, name) for name in sample if name != "type"]
            assert (await client.supports(kind) and all(fields)) == known
            if known:
                assert conforms(json.loads(received), row["request"], schema)
            else:
                assert (type(raised.value), received) == (CapabilityUnavailable, b"")
                words = (f"has revision {revision}", "needs protocol revision", "daemon restart")
                assert all(word in raised.value.message for word in words)


async def test_an_old_daemons_trees_keep_their_spend_and_card_through_an_upgrade(world):
    job, released = fan_out(2, 39), trio.Event()

    async def script(turn):
        if turn.task != "slow":
            return job(turn)
        await released.wait()
        return say("slow is done") if turn.step else use(call("budget"))

    world.provider.script, world.daemon.hello.revision = script, 1
    paused, running = await world.run(tokens="50k"), await world.begin("slow")
    with pytest.raises(CapabilityUnavailable, match=r"revision 2.*revision 1"):
        await world.call(commands.GetInbox())
    await world.provider.until(lambda: "slow" in world.provider.tasks())
    await world.call(commands.Shutdown(restarting=True))
    released.set()
    await world.shut_down()
    await world.start()

    assert [item.id for item in (await world.call(commands.GetInbox())).items] == [paused.pause.id]
    after, ended = await world.wait(paused), await world.wait(running)
    assert (after.pause, after.budget.session) == (paused.pause, paused.budget.session)
    spent = sum(status.budget.session.used.tokens for status in (after, ended))
    assert (ended.answer, spent) == ("slow is done", world.provider.tokens)
