"""What a crash may not lose: holds, charges, limits, and the answers to a pause."""

import pytest
import trio

from outlay_protocol import commands
from outlayd.providers.messages import Usage
from tests.cap.rig import Cost, Gate
from tests.support.provider import fan_out, say


def spending(status):
    """All that is spent, by account and by run."""
    accounts = (status.budget.session, status.budget.helpers, status.budget.tree)
    return (
        [(Cost.of(account.used), Cost.of(account.estimated)) for account in accounts],
        [(run.id, run.tokens, run.usd, run.grant_used) for run in status.runs],
    )


async def crash_and_bill(world, gate):
    """The provider bills the calls that were in flight, though nobody hears their replies."""
    await world.crash()
    await gate.open()
    await world.start()


async def test_a_crash_as_a_request_arrives_finds_its_hold_on_disk(rig, world):
    """No client asks anything in between, as its answer could hurry the hold to disk."""
    job = fan_out(0, 2)
    crashed = trio.Event()

    async def crash_at_the_second_call(turn):
        if turn.step == 1 and not crashed.is_set():
            await world.crash()
            crashed.set()
        return job(turn)

    world.provider.script = crash_at_the_second_call
    status = await world.begin("part one")
    await world.provider.until(lambda: len(world.provider.turns) == 2)
    await crashed.wait()
    await world.start()
    status = await world.wait(status)
    assert status.budget.session.estimated.tokens >= world.provider.turns[1].billed > 0
    await world.audit(status)


async def test_lost_holds_are_charged_once_to_every_account_and_run(rig, world):
    rig.configure(parallel=3)
    rig.script = gate = Gate(fan_out(3, 2, token_budget=80_000), lambda turn: turn.step == 2)
    status = await world.begin(tokens="400k", helper_tokens="300k")
    await gate.until_kept(3)
    held = Cost.of((await rig.budget()).session.held)
    await crash_and_bill(world, gate)
    status = await world.wait(status)

    for account in (status.budget.session, status.budget.helpers, status.budget.tree):
        assert Cost.of(account.estimated) == held
    for helper in status.runs[1:]:
        billed = sum(turn.billed for turn in world.provider.turns if turn.task == helper.title)
        assert helper.tokens == helper.grant_used >= billed
    assert sum(run.tokens for run in status.runs) == status.budget.session.used.tokens
    await rig.audit(status)


@pytest.mark.parametrize("cap", [{"tokens": 90_000}, {"usd": "0.60"}], ids=["tokens", "usd"])
async def test_crash_after_crash_with_calls_in_flight_never_passes_the_cap(rig, world, cap):
    rig.configure(parallel=2)
    rig.script = gate = Gate(fan_out(2, 39), lambda turn: turn.task != "go")
    status = await world.begin(**cap)
    for _ in range(3):
        await gate.until_kept(2)
        await world.crash()
        await gate.open()
        rig.script = gate = Gate(fan_out(2, 39), lambda turn: True)
        await world.start()
    await gate.open()
    status = await world.wait(status)
    assert status.state == "paused"
    before = spending(status)
    await world.restart()
    assert spending(await world.wait(status)) == before
    await rig.audit(status)


@pytest.mark.parametrize("limit", ["tokens", "helper_tokens"])
async def test_a_raise_survives_a_crash_before_any_of_it_is_spent(rig, world, limit):
    rig.script = fan_out(1, 5)
    status = await world.run(**{limit: 45_000})
    rig.script = gate = Gate(fan_out(1, 5), lambda turn: True)
    await world.call(commands.ResumePause(pause=status.pause.id, choice="continue", more="1m"))
    await gate.until_kept(1)
    await crash_and_bill(world, gate)
    status = await world.wait(status)
    account = status.budget.session if limit == "tokens" else status.budget.helpers
    assert (status.state, account.limits.tokens) == ("done", 1_045_000)
    await rig.audit(status)


async def test_the_choice_to_finish_survives_a_crash(rig, world):
    """The one slot is taken, so that the tree does nothing between the answer and the crash."""
    rig.script = fan_out(1, 39)
    status = await world.run(tokens=45_000)
    world.provider.script = gate = Gate(fan_out(1, 39), lambda turn: turn.task == "part elsewhere")
    await world.begin("part elsewhere", tokens=20_000)
    await gate.until_kept(1)
    await world.call(commands.ResumePause(pause=status.pause.id, choice="finish"))
    await crash_and_bill(world, gate)
    status = await world.wait(status)
    assert (status.state, status.scaled_down) == ("done", True)


async def test_a_limit_that_was_lowered_survives_a_crash(rig, world):
    status = await world.run(tokens="1m")
    await world.set_budget(status, tokens=rig.bill.tokens)
    await world.restart()
    status = await world.run("again", session=status.session)
    assert (status.state, len(rig.calls)) == ("paused", 1)


async def test_holds_stay_wider_after_a_crash(world):
    world.provider.script = lambda turn: say("ok", usage=Usage(uncached_input=1000, output=60_000))
    await world.run()
    await world.restart()
    status = await world.run(tokens="50k")
    assert (status.state, len(world.provider.turns)) == ("paused", 1)
