"""The two clients, against a daemon that is a process."""

import asyncio
import json
import os
import signal

import pytest
import trio

import outlay
from outlay import launching
from outlay_protocol import commands, events
from outlay_protocol.framing import Hello, line
from tests.support import fake_daemon
from tests.support.provider import say
from tests.support.world import DEADLINE_S


def start_run(world, **more):
    return commands.StartRun(prompt="go", directory=str(world.work), **more)


def blocking(world):
    return outlay.Client(world.home, environment=world.environment)


async def test_the_blocking_client_starts_the_daemon_and_follows_a_tree(cold):
    def use_it():
        with blocking(cold) as client:
            status = client.call(start_run(cold))
            with client.follow(commands.Attach(session=status.session, after=0)) as stream:
                ended = next(event for event in stream if isinstance(event, events.TreeEnded))
            with pytest.raises(outlay.NotFound):
                client.call(commands.GetStatus(session="s_9"))
            return ended.answer, client.supports(commands.StartRun, "script")

    assert await trio.to_thread.run_sync(use_it) == ("done", True)


async def test_the_async_client_works_under_asyncio_with_calls_at_once(cold):
    async def use_it():
        async with outlay.AsyncClient(cold.home, environment=cold.environment) as client:
            started = await asyncio.gather(*(client.call(start_run(cold)) for _ in range(4)))
            waits = (client.call(commands.Wait(session=status.session)) for status in started)
            return {(status.session, status.answer) for status in await asyncio.gather(*waits)}

    found = await trio.to_thread.run_sync(asyncio.run, use_it())
    assert found == {(f"s_{number}", "done") for number in range(1, 5)}


async def test_a_wait_outlives_a_kill_and_gives_the_key_again(cold):
    cold.configure(provider='api_key_env = "LOCAL_KEY"')
    await cold.outlay("daemon", "start")
    client = outlay.AsyncClient(cold.home, environment=cold.environment | {"LOCAL_KEY": "sk-mine"})
    first = (await client.hello()).pid

    async def script(turn):
        if len(cold.provider.turns) > 1:
            return say("after the kill")
        os.kill(first, signal.SIGKILL)
        return None

    cold.provider.script = script
    with trio.fail_after(60):
        status = await client.call(start_run(cold))
        status = await client.call(commands.Wait(session=status.session))
    assert (status.answer, (await client.hello()).pid != first) == ("after the kill", True)
    assert status.budget.session.estimated.tokens > 0


async def test_a_waiting_client_does_not_restart_a_daemon_that_a_person_stopped(world):
    status = await world.begin("", script="await ctx.sleep(1000)")
    client = outlay.AsyncClient(world.home, environment=world.environment)
    with pytest.raises(outlay.DaemonUnavailable, match="was stopped"):
        async with client.follow(commands.Attach(session=status.session)) as stream:
            await world.shut_down()
            async for _ in stream:
                pass


async def test_a_cancelled_call_leaves_no_answer_for_the_next(world):
    status = await world.begin("", script="await ctx.sleep(1000)")
    with trio.move_on_after(0.01):
        await world.client.call(commands.Wait(session=status.session))
    await world.call_once(commands.Stop(session=status.session))
    assert (await world.call(commands.GetDaemonStatus())).pid == os.getpid()


async def test_a_lost_answer_is_asked_for_again_with_the_same_key_and_news_is_skipped(
    cold, nursery
):
    asked = []

    async def future_daemon(stream):
        asked.append(json.loads(await stream.receive_some()))
        if len(asked) == 2:
            later = [{"type": "novelty"}, {"type": "result", "id": 1, "data": {"novel": True}}]
            await stream.send_all(b"".join(map(line, later)))

    await fake_daemon.serve(nursery, cold.home, Hello(1, 99, "", "9.0", 1), future_daemon)
    client = outlay.AsyncClient(cold.home, environment={}, start=False)
    assert await client.call(commands.DeleteSession(session="s_1")) == commands.Done()
    cold.home.socket.unlink()
    assert asked[0]["key"] == asked[1]["key"]


async def test_a_variable_that_is_not_text_is_left_out_and_a_prompt_is_refused(world):
    world.client = world.new_client(ODD=os.fsdecode(b"\xff"))
    assert (await world.run()).answer == "done"
    with pytest.raises(outlay.BadRequest, match="UTF-8"):
        await world.begin(os.fsdecode(b"caf\xe9"))


async def test_a_path_is_sent_as_its_text_and_what_cannot_be_sent_is_named(world):
    world.client = world.new_client(HOME=world.root / "user")
    status = await world.call(commands.StartRun(prompt="go", directory=world.work))
    assert status.directory == str(world.work)
    (loop := []).append(loop)
    for value, cause in ((object(), "object"), ({(1, 2): ""}, "keys"), (loop, "recursion")):
        with pytest.raises(outlay.BadRequest, match=cause):
            await world.begin(environment=value)


async def test_an_older_daemon_is_sent_a_path_too(cold, nursery):
    asked = []

    async def answer(stream):
        asked.append(json.loads(await stream.receive_some()))
        await stream.send_all(line({"type": "result", "id": 1, "data": {"sessions": []}}))

    await fake_daemon.serve(nursery, cold.home, Hello(1, 1, "", "0.1", 1), answer)
    async with outlay.AsyncClient(cold.home, environment={}, start=False) as client:
        await client.call(commands.ListSessions(directory=cold.work))
    cold.home.socket.unlink()
    assert asked[0]["directory"] == str(cold.work)


@pytest.fixture
def launches(monkeypatch):
    made, start = [], launching.start_daemon

    def counted(home, environment):
        made.append(home)
        start(home, environment)

    monkeypatch.setattr(launching, "start_daemon", counted)
    return made


async def at_once(count, work):
    async with trio.open_nursery() as tasks:
        for _ in range(count):
            tasks.start_soon(work)


async def test_many_tasks_outlive_one_kill_and_start_one_daemon_between_them(cold, launches):
    cold.configure("parallel = 10")
    client, answers = outlay.AsyncClient(cold.home, environment=cold.environment), []
    first = (await client.hello()).pid

    async def script(turn):
        if len(cold.provider.turns) > 10:
            return say("after the kill")
        if len(cold.provider.turns) == 10:
            os.kill(first, signal.SIGKILL)
        return await trio.sleep_forever()

    async def work():
        status = await client.call(start_run(cold))
        answers.append((await client.call(commands.Wait(session=status.session))).answer)

    cold.provider.script = script
    with trio.fail_after(DEADLINE_S):
        await at_once(10, work)
    assert (answers, len(launches)) == (["after the kill"] * 10, 2)


async def test_many_tasks_share_one_failure_to_start(cold, launches):
    client = outlay.AsyncClient(cold.home, environment=cold.environment)
    cold.home.lock.mkdir()

    async def work():
        with pytest.raises(outlay.DaemonUnavailable, match="cannot start"):
            await client.hello()

    await at_once(10, work)
    assert len(launches) == 1


@pytest.mark.parametrize("tasks", [1, 10])
async def test_a_daemon_that_drops_every_call_is_reported_to_every_task(cold, nursery, tasks):
    await fake_daemon.serve(
        nursery, cold.home, Hello(1, 1, "", "0.1", 1), lambda s: s.receive_some()
    )
    client = outlay.AsyncClient(cold.home, environment={}, start=False)

    async def work():
        with pytest.raises(outlay.DaemonUnavailable, match="keeps dying"):
            await client.call(commands.GetDaemonStatus())

    with trio.fail_after(DEADLINE_S):
        await at_once(tasks, work)
    cold.home.socket.unlink()
