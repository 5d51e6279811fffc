"""A run's phase changes only by legal moves, and its jobs outlive the reply that started them."""

import pytest
import trio

from outlayd.agent import loop
from outlayd.agent.records import Closing, Done, RunRecord
from outlayd.agent.run import IllegalMove
from tests.support.provider import delegate, say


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
