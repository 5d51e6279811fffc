"""A call whose reply never comes may have been billed in full, and is charged so."""

import pytest

from outlay_protocol import commands
from tests.cap.rig import Cost, Gate
from tests.support.provider import fan_out, say


async def test_each_try_of_a_stream_that_is_cut_is_charged_what_it_may_have_cost(
    mock_clock, rig, world
):
    async def script(turn):
        if len(rig.calls) == 1:
            await turn.exchange.hang_up()
        return say("whole")

    mock_clock.rate = 1
    rig.script = script
    status = await world.begin(tokens=30_000)
    status = await world.until(status, lambda now: now.runs[0].waiting_for == "retry")
    mock_clock.jump(5)
    status = await world.wait(status)
    (_, first_account), _ = rig.calls
    assert status.answer.startswith("whole")
    assert Cost.of(status.budget.session.estimated) == Cost.of(first_account.held)
    await rig.audit(status)


async def test_retries_that_are_billed_stop_at_the_cap(rig, world):
    async def script(turn):
        headers = {"retry-after-ms": 1, "connection": "close"}
        await turn.exchange.respond(500, {"error": {"message": "oops"}}, headers)
        await turn.exchange.hang_up()
        return say("billed, and never delivered")

    rig.script = script
    status = await world.run(tokens=20_000)
    assert (status.state, len(world.provider.bill)) == ("paused", 2)
    await rig.audit(status)


@pytest.mark.parametrize(("run", "state"), [(None, "stopped"), ("r_2", "done")])
async def test_a_call_that_is_stopped_in_flight_is_charged_its_hold(rig, world, run, state):
    rig.script = gate = Gate(fan_out(1, 2), lambda turn: turn.task == "part 0")
    status = await world.begin()
    await gate.until_kept(1)
    held = Cost.of((await rig.budget()).session.held)
    await world.call(commands.Stop(session=status.session, run=run))
    status = await world.wait(status)
    await gate.open()
    assert (status.state, Cost.of(status.budget.session.estimated)) == (state, held)
    await rig.audit(status)
