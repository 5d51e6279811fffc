"""The two clients, against a daemon that is a process."""

import asyncio
import json
import os
import signal

import pytest
import trio

import outlay
from outlay_protocol import commands, events
from outlay_protocol.framing import Hello, line
from tests.support import fake_daemon
from tests.support.provider import say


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
