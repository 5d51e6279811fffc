"""A run's phase changes only by legal moves, and its jobs outlive the reply that started them."""

from dataclasses import replace

import pytest
import trio

from outlayd.agent import loop
from outlayd.agent.records import Closing, Done, RunRecord
from outlayd.agent.run import IllegalMove
from outlayd.providers.messages import Usage
from tests.support.provider import call, delegate, say, use
from tests.support.world import PRICE

LARGE_OUTPUT = f"{PRICE}\nmax_output_tokens = 50000\ncontext_tokens = 1000000"


@pytest.fixture
async def root(world):
    """A run that is parked before its first call."""
    status = await world.run(tokens=0)
    return world.daemon.sessions.get(status.session).trees[0].root


async def test_a_move_saves_itself(world, root):
    root.close("the budget ran out")
    await world.daemon.store.commit()
    stored = world.daemon.store.require("runs", root.id, RunRecord)
    assert stored.phase == Closing("the budget ran out")


async def test_an_illegal_move_raises_and_changes_nothing(root):
    with pytest.raises(IllegalMove):
        root.work()
    root.close("the budget ran out")
    for move in (root.work, root.ask_in_full, lambda: root.compact(0)):
        with pytest.raises(IllegalMove):
            move()
    root.end(Done("the answer"))
    with pytest.raises(IllegalMove):
        root.end(Done("another answer"))
    assert root.phase == Done("the answer")


async def test_helpers_go_on_after_a_restart_before_their_parent_looks_at_its_reply(
    world, monkeypatch
):
    def until_the_crash(turn):
        return delegate("one", "two") if turn.task == "go" else trio.sleep_forever()

    world.provider.script = until_the_crash
    status = await world.begin()
    await world.provider.until(lambda: len(world.provider.turns) == 3)
    before = [run.id for run in (await world.status(status)).runs]
    await world.crash()

    parent_may_look, answer_tool_calls = trio.Event(), loop.answer_tool_calls

    async def held_back(agent):
        await parent_may_look.wait()
        await answer_tool_calls(agent)

    monkeypatch.setattr(loop, "answer_tool_calls", held_back)
    world.provider.script = lambda turn: say(" ".join(turn.results) or f"{turn.task} is done")
    await world.start()
    await world.until(status, lambda now: [run.state for run in now.runs[1:]] == ["done", "done"])
    parent_may_look.set()
    status = await world.wait(status)
    assert "one is done" in status.answer and "two is done" in status.answer
    assert [run.id for run in status.runs] == before


async def test_a_cut_reply_whose_settling_fails_the_tree_makes_no_further_move(world):
    world.configure(model=LARGE_OUTPUT)
    long_reply = say("x" * 400_000)
    world.provider.script = lambda turn: delegate("a", "b") if turn.task == "go" else long_reply
    status = await world.run(tokens=30_000, on_exhausted="fail")
    assert (status.state, status.error_code, status.notes) == ("failed", "budget", [])


async def test_a_summary_whose_settling_fails_the_tree_makes_no_further_move(world):
    world.configure(model=f"{PRICE}\nmax_output_tokens = 6000\ncontext_tokens = 24000")
    summary_waits, other_waits = trio.Event(), trio.Event()

    async def script(turn):
        if turn.closing:
            await other_waits.wait()
            return say("summary", usage=Usage(uncached_input=16_000, output=4000))
        if turn.task == "go":
            briefs = ("a\n" + "y" * 14_000, "b\n" + "y" * 8000)
            return replace(delegate(*briefs), usage=Usage(uncached_input=1000, output=10))
        if turn.task == "b":
            await summary_waits.wait()
            return use(call("budget"), usage=Usage(uncached_input=9000, output=10))
        return use(call("budget"), usage=Usage(uncached_input=16_000, output=10))

    def waits_for_budget(name):
        return lambda status: any(
            run.title.startswith(name) and run.waiting_for == "budget" for run in status.runs
        )

    world.provider.script = script
    status = await world.begin(tokens=57_000, on_exhausted="fail")
    await world.until(status, waits_for_budget("a"))
    summary_waits.set()
    await world.until(status, waits_for_budget("b"))
    other_waits.set()
    status = await world.wait(status)
    assert (status.state, status.error_code, status.notes) == ("failed", "budget", [])


async def test_a_run_still_asks_in_full_after_a_compaction(world):
    world.configure(model=LARGE_OUTPUT)
    too_long = {"error": {"code": "context_length_exceeded", "message": "maximum context length"}}

    def script(turn):
        if turn.closing:
            return say("summary", usage=Usage(uncached_input=3000, output=4000))
        if len(world.provider.turns) == 1:
            return use(call("budget"))
        if len(world.provider.turns) == 3:
            return turn.exchange.respond(400, too_long)
        return say("x" * 400_000)

    world.provider.script = script
    status = await world.run(tokens=30_000)
    await world.set_budget(status, tokens=status.budget.session.used.tokens + 57_000)
    assert (await world.wait(status)).state == "paused"
    assert [turn.request.output_cap for turn in world.provider.turns[2:]] == [50_000, 4096]
