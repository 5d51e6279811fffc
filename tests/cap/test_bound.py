"""Under the dearest provider that the promise allows, no call is billed above its hold."""

from itertools import count

import pytest

from outlay_protocol import commands
from outlay_protocol.amounts import usd_nanos
from tests.cap.rig import HOSTED, HOSTED_HIDDEN_TOKENS, OWN
from tests.support.provider import HostileMeter, call, delegate, fan_out, say, use

CAPS = [{"tokens": 150_000}, {"usd": "0.90"}]
STATES = {"pause": "paused", "finish": "done", "fail": "failed"}
SCRIPT = """
await ctx.parallel([ctx.delegate(f"part {n}", token_budget=(30_000, 50_000)) for n in range(2)]
    + [ctx.delegate(f"part {n}") for n in range(2, 5)], return_exceptions=True)
"over"
"""


class WholeBodyMeter(HostileMeter):
    """It also bills the bytes that a reply gains when it is sent back."""

    def input_tokens(self, turn, items):
        return HOSTED_HIDDEN_TOKENS + len(turn.exchange.body)


def nested(**grant):
    """The root starts two leads, and each lead starts two helpers that never finish."""
    work = fan_out(0, 39)

    def script(turn):
        if turn.task.startswith("part"):
            return work(turn)
        if turn.step:
            return say("gathered")
        if turn.task.startswith("lead"):
            return delegate(f"part a of {turn.task}", f"part b of {turn.task}")
        return delegate("lead 0", "lead 1", **grant)

    return script


def reader(steps):
    """It reads on after each summary."""
    numbers = count()

    def script(turn):
        if turn.closing:
            return say("the summary")
        number = next(numbers)
        return use(call("read_file", path=f"f{number}.txt")) if number < steps else say("end")

    return script


@pytest.mark.parametrize("server", [*HOSTED, OWN])
async def test_every_call_is_billed_nearly_all_of_its_hold_and_no_more(rig, world, server):
    """If the provider were milder than this, the other tests here would prove little."""
    rig.configure(server)
    rig.script = fan_out(2, 3)
    status = await world.run(tokens="1m")
    assert status.answer.startswith("the answer, from 2 results")
    unused = [account.held.tokens - turn.billed for turn, account in rig.calls]
    assert len(unused) == 10
    assert max(unused) < 600
    await rig.audit(status)


@pytest.mark.parametrize("policy", STATES)
@pytest.mark.parametrize("cap", CAPS, ids=["tokens", "usd"])
@pytest.mark.parametrize(
    ("job", "parallel"),
    [(fan_out(12, 39), 12), (nested(), 1), (nested(token_budget=[30_000, 200_000]), 4)],
    ids=["wide", "nested", "granted"],
)
async def test_a_tree_that_wants_more_than_its_cap_stays_within_it(
    rig, world, job, parallel, cap, policy
):
    rig.configure(parallel=parallel)
    rig.script = job
    status = await world.run(on_exhausted=policy, preset="deep", **cap)
    assert status.state == STATES[policy]
    await rig.audit(status)


@pytest.mark.parametrize("cap", CAPS, ids=["tokens", "usd"])
async def test_a_raise_and_then_a_finish_stay_within_the_new_cap(rig, world, cap):
    rig.script = fan_out(3, 39)
    status = await world.run(**cap)
    first_bill = rig.bill
    status = await world.resume(status)
    assert status.state == "paused"
    assert rig.bill.tokens > 1.5 * first_bill.tokens
    status = await world.resume(status, "finish")
    assert status.answer.startswith("the answer")
    await rig.audit(status)


async def test_helpers_stay_within_their_pool_and_each_within_its_grant(rig, world):
    rig.configure(parallel=4)
    rig.script = fan_out(3, 39)
    status = await world.run(helper_tokens=120_000, ceiling=40_000)
    for helper in status.runs[1:]:
        turns = [turn for turn in world.provider.turns if turn.task == helper.title]
        assert turns[-1].closing
        assert sum(turn.billed for turn in turns) == helper.grant_used <= helper.grant == 40_000
    billed = sum(turn.billed for turn in world.provider.turns if turn.task != "go")
    assert 90_000 < billed == status.budget.helpers.used.tokens <= 120_000
    await rig.audit(status)


@pytest.mark.parametrize("policy", STATES)
async def test_a_scripts_helpers_stay_within_the_cap(rig, world, policy):
    rig.configure(parallel=4)
    rig.script = fan_out(0, 39)
    status = await world.run("", script=SCRIPT, tokens=150_000, on_exhausted=policy)
    assert status.state == STATES[policy]
    await rig.audit(status)


@pytest.mark.parametrize("limit", [12_000, 22_500, 24_000, 38_000, 40_000])
async def test_the_last_calls_before_the_cap_are_sent_with_the_output_cap_that_fits(
    rig, world, limit
):
    rig.configure(output=8000)
    rig.script = reader(39)
    status = await world.run(tokens=limit, on_exhausted="finish")
    assert min(turn.request.output_cap for turn in world.provider.turns) < 8000
    await rig.audit(status)


async def test_compactions_and_a_handoff_are_held_in_full(rig, world):
    rig.configure(output=1000, model="context_tokens = 16_000")
    rig.script = reader(8)
    status = await world.run(tokens="1m")
    status = await world.wait(await world.call(commands.Handoff(session=status.session)))
    status = await world.run("again", session=status.session)
    causes = (await world.receipt(status)).causes
    assert causes.keys() == {"turn", "compaction", "handoff"}
    await rig.audit(status)


@pytest.mark.parametrize(
    "change", [{}, {"model": "deepseek/other"}, {"access": "full"}], ids=["same", "model", "tools"]
)
async def test_a_follow_up_is_held_in_full_with_another_model_or_more_tools(rig, world, change):
    rig.script = reader(6)
    status = await world.run()
    status = await world.run("日本語で、もう一度。" * 200, session=status.session, **change)
    assert status.state == "done"
    await rig.audit(status)


async def test_a_message_that_comes_while_a_call_is_parked_is_held_for(rig, world):
    rig.script = reader(4)
    status = await world.run(tokens=30_000)
    await world.call(commands.SendMessage(session=status.session, text="Take care. " * 300))
    status = await world.resume(status, more="1m")
    assert b"Take care." in world.provider.turns[-1].exchange.body
    await rig.audit(status)


async def test_the_bytes_that_wrap_a_replys_tool_calls_are_held_for(rig, world):
    reads = [call("read_file", path=f"f{number}.txt", end=1) for number in range(8)]
    world.provider.meter = WholeBodyMeter(HOSTED_HIDDEN_TOKENS)
    rig.script = lambda turn: say("end") if turn.step else use(*reads)
    await world.run()
    turn, account = rig.calls[1]
    assert turn.billed <= account.held.tokens


async def test_the_longest_note_that_follows_tool_results_is_held_for(rig, world):
    """Under the usual meter, the room held for wrapping a tool call would cover a short note."""
    world.provider.meter = WholeBodyMeter(HOSTED_HIDDEN_TOKENS)
    read = call("read_file", path="f0.txt", end=1)
    rig.script = lambda turn: use(read) if turn.step < 4 else say("end")
    status = await world.run(tokens="1m", usd="5", helper_tokens="500k")
    assert b"tokens for helpers. You are repeating" in world.provider.turns[-1].exchange.body
    await rig.audit(status)


async def test_an_output_margin_is_held_beyond_the_cap(rig, world):
    rig.configure(model="output_margin_tokens = 5000")
    await world.run()
    ((turn, account),) = rig.calls
    assert account.held.tokens >= turn.billed + 5000


async def test_a_long_request_is_held_and_charged_at_its_dearer_tier(rig, world):
    """The price table has this model at $3 and $15, and at $6 and $22.50 past 200k of input."""
    rig.configure("anthropic")
    rig.nanos = lambda usage: 7500 * usage.cache_write + 22_500 * usage.output
    status = await world.run("word " * 41_000, model="anthropic/claude-sonnet-4-5", usd="1.90")
    assert rig.bill.nanos > usd_nanos("1.70")
    await rig.audit(status)
