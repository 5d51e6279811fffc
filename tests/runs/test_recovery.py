"""Retries, crashes and keys."""

import pytest
import trio

from outlay_protocol import commands, events
from outlayd.agent import wording
from outlayd.metering import retries
from outlayd.store.writer import Writer
from tests.providers.support import refusing_address
from tests.support.provider import call, fan_out, say, use


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_S", 0.0001)


async def test_endless_outages_end_after_a_visible_number_of_tries_and_cost_nothing(world):
    world.provider.script = lambda turn: turn.exchange.respond(503, {"error": {"message": "down"}})
    status = await world.run()
    assert (status.state, len(world.provider.turns)) == ("failed", retries.ATTEMPTS_MAX)
    assert "down" in status.error and f"{retries.ATTEMPTS_MAX} tries" in status.error
    tries = [event.attempt for event in await world.events(status, events.Retrying)]
    assert (tries, status.budget.session.used.tokens) == (list(range(1, retries.ATTEMPTS_MAX)), 0)

    world.provider.script = lambda turn: say("back")
    assert (await world.run("again", session=status.session)).answer == "back"


async def test_a_rate_limit_parks_the_run_with_its_reason_and_no_slot(mock_clock, world):
    mock_clock.rate = 1
    world.configure("parallel = 1")

    async def script(turn):
        if len(world.provider.turns) > 1:
            return say("ok")
        return await turn.exchange.respond(
            429, {"error": {"message": "slow"}}, {"retry-after": 900}
        )

    world.provider.script = script
    status = await world.until(await world.begin(), lambda now: now.runs[0].waiting_for == "retry")
    assert "try 2 of" in status.runs[0].detail and "slow" in status.runs[0].detail
    assert status.budget.session.held.tokens == 0
    assert (await world.run("other")).state == "done"
    assert (await world.status(status)).state == "running"
    mock_clock.jump(900)
    assert (await world.wait(status)).answer == "ok"


async def test_an_unreachable_provider_is_one_clear_line_and_no_charge(world):
    with refusing_address() as nowhere:
        world.configure(tables=f'[providers.gone]\nbase_url = "http://{nowhere}/v1"')
        status = await world.run(model="gone/m")
    assert (status.state, status.budget.session.used.tokens) == ("failed", 0)
    assert f"cannot reach http://{nowhere}/v1" in status.error


@pytest.mark.parametrize(
    "lost",
    [
        b'{"type":"note"',
        b'{"type":"reply"',
        b'{"type":"finished","index":0',
        b'{"type":"intent"',
        b'{"type":"finished","index":1',
        b'{"type":"finished","index":2',
        b'{"type":"tree_ended"',
    ],
)
async def test_a_crash_at_each_write_gives_each_call_one_result_and_repeats_no_command(
    world, monkeypatch, lost
):
    def script(turn):
        if turn.step:
            return say(" | ".join(turn.results))
        append = call("shell", command="echo line >> log")
        return use(
            call("read_file", path="f0.txt", end=1), append, call("list_files", pattern="f1.*")
        )

    async def commit_until_the_crash(writer, statements):
        bodies = [value for _, values in statements for value in values if isinstance(value, bytes)]
        if not crashing.is_set() and any(body.startswith(lost) for body in bodies):
            crashing.set()
            await trio.sleep_forever()
        return await commit(writer, statements)

    commit, crashing, world.provider.script = Writer._try, trio.Event(), script
    monkeypatch.setattr(Writer, "_try", commit_until_the_crash)
    await world.begin(access="full")
    with trio.fail_after(60):
        await crashing.wait()
    await world.restart()
    status = await world.call(commands.Wait(session="s_1"))
    read, appended, listed = status.answer.split(" | ")
    assert (read, listed[:6]) == ("file 0 has some text in it\n", "f1.txt")
    assert appended == wording.OUTCOME_UNKNOWN or not lost.endswith(b'"index":1')
    assert (world.work / "log").read_text() == "line\n"
    await world.audit(status)


async def test_a_clean_stop_lets_calls_finish_so_that_a_restart_costs_nothing(world):
    job, released = fan_out(4, 3), trio.Event()

    async def script(turn):
        if turn.step == 1:
            await released.wait()
        return job(turn)

    world.provider.script = script
    status = await world.begin()
    await world.provider.until(lambda: world.provider.in_flight == 4)
    world.daemon.shut_down()
    released.set()
    await world.shut_down()
    assert len(world.provider.turns) == 9
    await world.start()
    status = await world.wait(status)
    assert (len(world.provider.turns), status.budget.session.estimated.tokens) == (18, 0)
    await world.audit(status)


async def test_a_key_is_never_stored_and_only_the_same_one_resumes_a_run(world):
    key = "sk-first-0123456789"
    world.configure(provider='api_key_env = "LOCAL_KEY"')
    status = await world.run(tokens=0, environment={"LOCAL_KEY": key})
    await world.crash()
    assert not any(key.encode() in path.read_bytes() for path in world.home.state.glob("*.db*"))

    await world.start(LOCAL_KEY="sk-somebody-elses")
    await world.set_budget(status, tokens="off")
    status = await world.until(status, lambda now: now.runs[0].waiting_for == "key")
    assert "LOCAL_KEY" in status.runs[0].detail

    world.client = world.new_client(LOCAL_KEY=key)
    assert (await world.wait(status)).state == "done"
    assert [turn.exchange.headers["authorization"] for turn in world.provider.turns] == [
        f"Bearer {key}"
    ]


async def test_clients_that_connect_together_run_a_key_command_once(world):
    key, runs = world.root / "key", world.root / "runs"
    key.write_text("sk-first-0123456789")
    world.configure(provider=f'api_key_command = "echo >> {runs}; sleep 0.5; cat {key}"')
    await world.run(tokens=0)
    await world.crash()
    runs.write_text("")
    await world.start()
    async with trio.open_nursery() as clients:
        for _ in range(5):
            clients.start_soon(world.call_once, commands.GetDaemonStatus())
    await trio.sleep(0.8)
    assert runs.read_text() == "\n"
