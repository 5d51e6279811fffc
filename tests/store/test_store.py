"""Formats, damage and a full disk."""

import contextlib

import apsw
import pytest
import trio

from outlay import Refused
from outlay_protocol import commands
from outlay_protocol.errors import Refusal
from outlayd.store import migrations, writer
from outlayd.store.migrations import MIGRATIONS, open_database
from outlayd.store.store import Store
from tests.support.provider import call, say, use


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS)))
def test_each_earlier_format_is_migrated_with_its_rows(scratch, version):
    old = open_database(scratch / "db", MIGRATIONS[:version])
    old.execute("insert into entries values (null, 7, ?)", (b"kept",))
    old.close()
    store = Store(scratch / "db")
    assert (store.entries(7), store.count("schedules")) == ([b"kept"], 0)
    store.close()


def test_a_migration_that_fails_changes_nothing(scratch):
    open_database(scratch / "db").close()
    with pytest.raises(Refusal):
        migrations.open_database(scratch / "db", [*MIGRATIONS, "drop table runs; nonsense"])
    assert open_database(scratch / "db").execute("select count(*) from runs").get == 0


def newer(path):
    open_database(path, [*MIGRATIONS, "create table later (a)"]).close()


def foreign(path):
    apsw.Connection(str(path)).execute("create table theirs (a)")


def not_a_database(path):
    path.write_bytes(b"some text" * 1000)


def cut_short(path):
    open_database(path).close()
    path.write_bytes(path.read_bytes()[:20_000])


def overwritten(path):
    open_database(path).close()
    data = path.read_bytes()
    path.write_bytes(data[:8192] + b"\xff" * (len(data) - 8192))


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (newer, "newer Outlay"),
        (foreign, "not an Outlay database"),
        (not_a_database, "damaged"),
        (cut_short, "damaged"),
        (overwritten, "damaged"),
    ],
)
async def test_a_database_that_cannot_be_used_is_refused_untouched(cold, make, told):
    make(cold.home.database)
    before = cold.home.database.read_bytes()
    done = await cold.outlay("sessions")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert told in done.stderr and str(cold.home.database) in done.stderr
    assert cold.home.database.read_bytes() == before


@pytest.mark.parametrize("table", ["recent", "sqlite_autoindex_named_1"], ids=["written", "read"])
async def test_damage_that_is_met_later_is_refused_until_the_file_is_restored(cold, table):
    path = cold.home.database
    with contextlib.closing(open_database(path)) as database:
        page = database.execute("select rootpage from sqlite_schema where name = ?", (table,)).get
    sound = path.read_bytes()
    path.write_bytes(sound[: (page - 1) * 4096] + b"\xff" * 4096 + sound[page * 4096 :])
    for command in (["run", "go"], ["inbox"]):
        before, done = path.read_bytes(), await cold.outlay(*command)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert f"{path} is damaged" in done.stderr
    assert (path.read_bytes(), cold.provider.turns) == (before, [])
    path.write_bytes(sound)
    assert (await cold.outlay("run", "go")).stdout == "done\n"


async def test_a_full_disk_sends_nothing_says_why_and_recovers(wall_clock, world, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_S", 0.01)
    database = world.daemon.store.writer._database
    (world.work / "big").write_text("a line of text\n" * 1500)

    async def script(turn):
        if turn.step:
            return say("the end")
        await world.daemon.store.commit()
        database.pragma("max_page_count", 1)
        return use(call("read_file", path="big"))

    world.provider.script = script
    status = await world.begin()
    with trio.fail_after(30):
        while not (status := await world.status(status)).notes:
            await trio.sleep(0.01)
    assert "disk is full" in status.notes[0]
    assert len(world.provider.turns) == 1
    with pytest.raises(Refused, match="disk is full"):
        await world.call(commands.Fork(session=status.session))
    assert (await world.receipt(status)).session == status.session
    assert (await world.call(commands.ExportSession(session=status.session))).conversations
    await wall_clock.set(wall_clock.now())  # half a minute passes
    assert (await world.status(status)).budget.tree.used.seconds < 30

    while world.daemon.store.writer.trouble:
        with contextlib.suppress(apsw.ThreadingViolationError):
            database.pragma("max_page_count", 10**6)
        await trio.sleep(0.01)
    assert (await world.wait(status)).answer == "the end"
    await world.audit(status)


async def test_with_a_full_disk_work_and_the_daemon_can_still_be_stopped(world, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_S", 0.01)
    store = world.daemon.store
    store.writer._database.pragma("max_page_count", 1)
    with pytest.raises(Refused, match=r"disk is full\. This is done, but"):
        await world.begin("long " * 10_000)
    with pytest.raises(Refused, match="disk is full"):
        await world.call(commands.Stop(session="s_1"))
    (root,) = (await world.call(commands.GetStatus(session="s_1"))).runs
    assert (root.state, world.provider.turns) == ("stopped", [])
    with trio.fail_after(30):
        await world.shut_down()


async def test_a_shutdown_tries_again_after_a_commit_that_failed(world):
    database = world.daemon.store.writer._database
    database.pragma("max_page_count", 1)
    with pytest.raises(Refused, match="disk is full"):
        await world.begin("long " * 10_000)
    database.pragma("max_page_count", 10**6)
    await world.shut_down()
    await world.start()
    assert (await world.call(commands.Wait(session="s_1"))).state == "done"
