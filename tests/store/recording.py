"""What a release stored, as text. `python -m tests.store.recording` records the current format.

A recording has the database of a daemon that was killed in the middle of every kind of work, and
what that daemon had answered about it. The provider is simulated.
"""

import json
import tempfile
import zlib
from pathlib import Path

import apsw
import msgspec
import trio

from outlay_protocol import commands
from outlayd import clock
from outlayd.store.migrations import APPLICATION_ID, MIGRATIONS
from tests.providers.support import refusing_address
from tests.support.clock import WallClock
from tests.support.provider import Provider, call, delegate, say, use
from tests.support.world import World

FOLDER = Path(__file__).with_name("released")
SCRIPT = """
await ctx.call("shell", command="echo once >> log")
" and ".join([await rlm("first"), await rlm("second")])
"""


def play(turn):
    steps = {
        "talk": [use(call("read_file", path="small.txt"), text="Reading.")],
        "pause": [delegate("first", "second", token_budget=40_000)],
        "approve": [use(call("write_file", path="new.txt", content="approved"))],
    }.get(turn.task, [])
    return steps[turn.step] if turn.step < len(steps) else say(f"{turn.task} is done")


async def _work(world):
    async def play_or_hang(turn):
        return await trio.sleep_forever() if turn.task == "hang" else play(turn)

    world.provider.script = play_or_hang
    (world.work / "small.txt").write_text("héllo\n")
    environment = {"PATH": "/usr/bin:/bin", "TZ": "UTC"}
    usual = {"environment": environment, "usd": 2}
    talk = await world.run("talk", key="first", **usual)
    await world.run("again", session=talk.session, environment=environment)
    sessions = {
        "talk": talk,
        "fork": await world.call(commands.Fork(session=talk.session, at=1)),
        "pause": await world.run("pause", children=1, **usual),
        "script": await world.run("", script=SCRIPT, children=1, access="full", **usual),
        "approve": await world.begin("approve", access="ask", **usual),
    }
    await world.until(sessions["approve"], lambda status: status.approvals)
    place = {"directory": str(world.work), **usual}
    schedule = await world.call(commands.AddSchedule(cron="@daily", prompt="nightly", **place))
    await world.wait(await world.call(commands.RunSchedule(schedule=schedule.id)))
    names = {name: status.session for name, status in sessions.items()}
    asked = [commands.GetInbox(), commands.ListSchedules()]
    for kind in (commands.GetStatus, commands.GetReceipt, commands.ExportSession):
        asked += [kind(session=session) for session in names.values()]
    answers = [(command, await world.call(command)) for command in asked]
    names["hang"] = (await world.begin("hang", **usual)).session
    await world.provider.until(lambda: "hang" in world.provider.tasks())
    await world.crash()
    return {"sessions": names, "answers": answers}


def _places(world):
    return {"@ROOT@": str(world.root), "@URL@": world.provider.url}


def _dump(database):
    """Each table's rows. A blob is a list of its text, and of whether it was compressed."""

    def plain(value):
        if not isinstance(value, bytes):
            return value
        packed = not value.startswith(b"{")
        return [(zlib.decompress(value) if packed else value).decode(), packed]

    tables = database.execute("select name from sqlite_schema where type = 'table'").fetchall()
    return {
        "schema": database.execute("select sql from sqlite_schema where sql not null").get,
        "rows": {
            table: [[*map(plain, row)] for row in database.execute(f"select * from {table}")]
            for (table,) in tables
        },
    }


def restore(world, path):
    """Put a recording's database in a world that has none."""

    def stored(value):
        if not isinstance(value, list):
            return value
        return zlib.compress(value[0].encode()) if value[1] else value[0].encode()

    text = path.read_text()
    for mark, place in _places(world).items():
        text = text.replace(mark, place)
    recording, database = json.loads(text), apsw.Connection(str(world.home.database))
    with database:
        database.execute(";".join(recording["schema"]))
        for table, rows in recording["rows"].items():
            for row in rows:
                marks = ",".join("?" * len(row))
                database.execute(f"insert into {table} values ({marks})", [*map(stored, row)])
        database.pragma("application_id", APPLICATION_ID)
        database.pragma("user_version", recording["format"])
    database.close()
    return recording


async def _record():
    with tempfile.TemporaryDirectory(prefix="outlay-") as folder, refusing_address() as nowhere:
        async with trio.open_nursery() as nursery:
            world = World(Path(folder).resolve(), await Provider().start(nursery), nursery, nowhere)
            await world.start()
            recording = {"format": len(MIGRATIONS), **await _work(world)}
            recording |= _dump(apsw.Connection(str(world.home.database)))
            nursery.cancel_scope.cancel()
    text = msgspec.json.encode(recording).decode()
    for mark, place in _places(world).items():
        text = text.replace(place, mark)
    with (FOLDER / f"format-{len(MIGRATIONS)}.json").open("x") as file:  # one is never redone
        print(text, file=file)


if __name__ == "__main__":
    clock.now = WallClock().now
    trio.run(_record)
