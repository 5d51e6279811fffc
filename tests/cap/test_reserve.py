"""Under the hostile provider, the answer is still paid for."""

import pytest

from outlay_protocol import commands
from tests.cap.rig import CLOSING_OUTPUT_TOKENS, Gate
from tests.support.provider import fan_out


def assert_closed_in_full(turn):
    assert (turn.closing, turn.request.output_cap) == (True, CLOSING_OUTPUT_TOKENS)


@pytest.mark.parametrize("limit", range(30_000, 60_000, 5000))
async def test_a_root_that_works_alone_keeps_enough_for_its_closing_call(rig, world, limit):
    rig.script = fan_out(0, 39)
    status = await world.run("part of nothing", tokens=limit)
    status = await world.resume(status, "finish")
    assert_closed_in_full(world.provider.turns[-1])
    assert len(status.answer) == CLOSING_OUTPUT_TOKENS
    await rig.audit(status)


@pytest.mark.parametrize("grant", range(22_000, 42_000, 5000))
async def test_a_helper_keeps_enough_of_its_grant_to_write_up(rig, world, grant):
    rig.script = fan_out(1, 39, token_budget=grant)
    status = await world.run()
    *_, write_up, answer = world.provider.turns
    assert_closed_in_full(write_up)
    assert "closing words" in answer.results[0]
    assert status.runs[1].grant_used <= grant
    await rig.audit(status)


async def test_with_nothing_else_left_the_reserve_pays_for_the_roots_conversation_and_findings(
    rig, world
):
    rig.script = fan_out(3, 39)
    status = await world.run(tokens=100_000)
    account = status.budget.session
    await world.set_budget(status, tokens=account.used.tokens + account.set_aside.tokens)
    status = await world.resume(status, "finish")
    closing = world.provider.turns[-1]
    assert_closed_in_full(closing)
    assert [len(findings) > 800 for findings in closing.results] == [True] * 3
    await rig.audit(status)


async def test_the_reserve_is_the_conversation_the_answer_and_1000_tokens_a_helper(rig, world):
    rig.script = fan_out(3, 39)
    status = await world.run(tokens=100_000)
    conversation = world.provider.turns[0].billed
    closing_words = 400
    least = conversation + closing_words + CLOSING_OUTPUT_TOKENS + 3 * 1000
    assert least <= status.budget.session.set_aside.tokens < least + 100


async def test_after_a_crash_a_fork_cannot_spend_the_reserve_of_a_root_that_has_yet_to_resume(
    rig, world
):
    """A tree that was tied to its client does nothing until that client is back."""
    first = await world.run("hello", tokens=80_000)
    fork = await world.call(commands.Fork(session=first.session))
    rig.script = gate = Gate(fan_out(0, 39), lambda turn: turn.step == 2)
    tied = await world.begin("part one", session=first.session, stop_on_disconnect=True)
    await gate.until_kept(1)
    await world.crash()
    await gate.open()
    await world.start()
    lost_input = world.provider.turns[-1].usage.input
    assert (await rig.budget()).session.set_aside.tokens >= lost_input + CLOSING_OUTPUT_TOKENS

    await world.set_budget(tied, tokens=150_000)
    await world.run("part two", session=fork.session, on_exhausted="finish")
    status = await world.resume(await world.wait(tied), "finish")
    assert_closed_in_full(world.provider.turns[-1])
    await rig.audit(status)
