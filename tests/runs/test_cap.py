"""The promise: a tree's bill stays within its limit, and most of the limit is used."""

import pytest

from outlay_protocol.amounts import usd_nanos
from outlayd.providers.messages import Usage
from tests.support.provider import call, delegate, fan_out, say, use

WIDE = {"preset": "deep", "children": 64}


async def test_a_tree_within_its_budget_answers_and_is_billed_what_the_ledger_says(world):
    world.provider.script = fan_out(3, 2)
    status = await world.run(tokens="400k")
    assert (status.state, status.answer) == ("done", "the answer, from 3 results")
    assert (status.scaled_down, status.notes) == (False, [])
    assert status.budget.session.used.tokens == world.provider.tokens
    assert sum(run.tokens for run in status.runs) == world.provider.tokens
    await world.audit(status)


@pytest.mark.parametrize(
    ("helpers", "limit", "share"),
    [(16, 100_000, 0.7), (64, 100_000, 0.7), (16, 1_000_000, 0.9), (64, 1_000_000, 0.9)],
)
async def test_parallel_helpers_use_most_of_the_limit_and_no_more(world, helpers, limit, share):
    world.configure("parallel = 64")
    world.provider.script = fan_out(helpers, 39)
    status = await world.run(tokens=limit, **WIDE)
    assert (status.state, status.pause.exhausted) == ("paused", ["tokens"])
    assert share * limit <= world.provider.tokens <= limit
    assert status.budget.session.used.tokens == world.provider.tokens
    await world.audit(status)


@pytest.mark.parametrize("helpers", [1, 16, 64])
@pytest.mark.parametrize("limit", [30_000, 100_000])
async def test_under_finish_the_root_answers_within_the_cap(world, helpers, limit):
    world.configure("parallel = 64")
    world.provider.script = fan_out(helpers, 39)
    status = await world.run(tokens=limit, on_exhausted="finish", **WIDE)
    assert (status.state, status.scaled_down) == ("done", True)
    last = world.provider.turns[-1]
    assert not last.task.startswith("part")
    assert status.answer.startswith(("the answer", "closing words"))
    await world.audit(status)


async def test_ten_helpers_under_two_dollars_spend_nine_tenths_and_match_the_bill(world):
    world.provider.script = fan_out(10, 39)
    status = await world.run(usd="2")
    bill = sum(3000 * usage.input + 15_000 * usage.output for usage in world.provider.bill)
    assert (status.state, status.pause.exhausted) == ("paused", ["usd"])
    assert usd_nanos("1.80") <= bill <= usd_nanos("2")
    assert usd_nanos(status.budget.session.used.usd) == bill
    await world.audit(status)


async def test_agents_that_all_ask_for_five_helpers_meet_the_depth_and_one_card(world):
    def script(turn):
        reply = delegate(*(f"{turn.task}.{turn.step}.{number}" for number in range(5)))
        reply.usage = Usage(uncached_input=1200, output=400)
        return reply

    world.provider.script = script
    status = await world.run("r")
    assert status.state == "paused"
    assert status.budget.tree.used.depth == 3
    assert max(task.count(".") for task in world.provider.tasks()) == 2 * 3
    assert usd_nanos(status.budget.tree.used.usd) <= usd_nanos("5")
    heard = len(world.provider.turns)
    pauses = [event for event in await world.events(status) if type(event).__name__ == "Paused"]
    assert (len(pauses), len(world.provider.turns)) == (1, heard)
    await world.audit(status)


@pytest.mark.parametrize("zero", [{"tokens": 0}, {"tokens": "0"}, {"usd": "0"}])
@pytest.mark.parametrize(
    ("policy", "state"), [("pause", "paused"), ("finish", "done"), ("fail", "failed")]
)
async def test_a_budget_of_zero_sends_nothing(world, zero, policy, state):
    status = await world.run(on_exhausted=policy, **zero)
    assert (status.state, world.provider.turns) == (state, [])


async def test_a_budget_of_zero_in_config_or_the_environment_sends_nothing(world):
    exported = world.environment | {"OUTLAY_BUDGET": "0"}
    assert (await world.run(environment=exported)).state == "paused"
    world.configure("budget = 0")
    assert (await world.run()).state == "paused"
    assert world.provider.turns == []


async def test_a_reply_cut_off_by_a_shrunken_cap_runs_no_tool_and_is_asked_again(world):
    world.provider.script = lambda turn: (
        say("the end") if turn.step else use(call("list_files", pattern="*"), text="x" * 15_000)
    )
    status = await world.run(tokens=16_000)
    assert (status.state, world.provider.cut_off) == ("paused", 1)
    assert world.provider.turns[0].request.output_cap < 4096
    status = await world.resume(status, more="100k")
    assert status.answer == "the end"
    assert [turn.step for turn in world.provider.turns] == [0, 0, 1]
    await world.audit(status)


async def test_a_provider_that_bills_above_the_hold_is_booked_truly_and_held_wider(world):
    def script(turn):
        usage = Usage(uncached_input=1000, output=60_000)
        return use(call("read_file", path=f"f{turn.step}.txt"), usage=usage)

    world.provider.script = script
    status = await world.run(tokens="100k")
    assert (status.state, world.provider.tokens) == ("paused", 61_000)
    assert "billed 61k tokens" in status.notes[0]
    await world.audit(status)


async def test_wider_holds_are_explained_and_lapse(wall_clock, world):
    world.provider.script = lambda turn: say("ok", usage=Usage(uncached_input=1000, output=60_000))
    await world.run()
    world.provider.script = lambda turn: say("ok")
    status = await world.run(tokens="100k", on_exhausted="finish")
    assert "wider than usual" in status.notes[0]
    assert "Nothing was sent: one model call needs about" in status.notes[-1]
    await wall_clock.set(wall_clock.now() + 15 * 86_400)
    assert (await world.run(tokens="100k")).answer == "ok"
