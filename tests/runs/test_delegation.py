"""Helpers: waiting for them, their grants, the pool, their tools, models and answers."""

import json
import re

import pytest
import trio

from outlay import Refused
from outlay_protocol import events
from outlay_protocol.commands import GetTokenBudgetStatus
from outlayd.agent import wording
from tests.support.provider import call, delegate, fan_out, say, use
from tests.support.world import PRICE


def one_helper(helper, **arguments):
    """The root answers with what its one helper gave it."""

    def script(turn):
        if turn.task != "go":
            return helper(turn)
        return say(turn.results[0]) if turn.step else delegate("help", **arguments)

    return script


def reads_for_ever(turn):
    return use(call("read_file", path=f"f{turn.step % 40}.txt"), text=f"found {turn.step}")


async def test_waiting_for_slow_helpers_costs_no_call_and_no_slot(world):
    world.configure("parallel = 2")
    released = trio.Event()

    async def script(turn):
        if turn.task.startswith("slow"):
            await released.wait()
            return say(f"{turn.task} result")
        if turn.step:
            return say(" + ".join(result.partition("\n")[0] for result in turn.results))
        return delegate("middle") if turn.task == "go" else delegate("slow 1", "slow 2")

    world.provider.script = script
    status = await world.begin()
    await world.provider.until(lambda: world.provider.in_flight == 2)
    runs = (await world.status(status)).runs
    assert [run.waiting_for for run in runs] == ["helpers", "helpers", None, None]
    released.set()
    assert (await world.wait(status)).answer == "slow 1 result + slow 2 result"
    assert len(world.provider.turns) == 6


async def test_the_model_is_told_its_limits_before_it_meets_one(world):
    world.provider.script = one_helper(lambda turn: say("ok"), token_budget=50_000)
    status = await world.run(tokens="400k", depth=1)
    first, helper, last = world.provider.turns
    assert re.search(
        r"Left: 3\d\d\S*k tokens.*10 helpers.*8 model calls", first.request.messages[0].text
    )
    assert "The tokens are your own" in helper.request.messages[0].text
    assert ("delegate" in first.request.tools, "delegate" in helper.request.tools) == (True, False)
    figures = json.loads(re.search(r"Your budget: (\{.*?\})\]", status.answer)[1])
    assert (figures["limits"]["tokens"], figures["used"]["children"]) == (400_000, 1)
    assert (last.request.system, last.request.tools) == (first.request.system, first.request.tools)


async def test_the_longest_notes_fit_what_a_hold_allows_for_them(world):
    def helper(turn):
        return use(call("list_files", pattern="none")) if turn.step < 5 else say("ok")

    world.configure(
        "parallel = 10000",
        model=PRICE + "\n[presets.normal]\nchildren = 99999\ndepth = 32\ntime = '87599h'",
    )
    world.provider.script = one_helper(helper)
    big = 999_990_000_000
    await world.run(
        tokens=big,
        usd="999999.99",
        helper_tokens=big,
        floor=big // 2,
        ceiling=big // 2,
        access="ask",
    )
    for turn in world.provider.turns:
        text = turn.results[-1] if turn.results else turn.request.messages[-1].text
        most = wording.RESULTS_NOTE_BYTES_MAX if turn.results else wording.BRIEF_NOTE_BYTES_MAX
        framing = len('{"role":"user","content":[{"type":"input_text","text":""}]},')
        assert len(text.rpartition("\n")[2].encode()) + framing <= most


async def test_a_helper_that_repeats_itself_is_warned_then_ended_and_its_parent_told(world):
    world.provider.script = one_helper(lambda turn: use(call("read_file", path="f0.txt")))
    status = await world.run()
    turns = [turn for turn in world.provider.turns if turn.task == "help"]
    assert len(turns) <= 10
    assert wording.REPEATING in turns[-1].results[0]
    assert "kept repeating" in status.answer


async def test_a_repeated_call_whose_result_changes_is_left_alone(world):
    def helper(turn):
        (world.work / "clock").write_text(str(turn.step))
        return use(call("read_file", path="clock")) if turn.step < 15 else say("saw it change")

    world.provider.script = one_helper(helper)
    assert (await world.run()).answer.startswith("saw it change")


async def test_a_grant_that_runs_out_gets_a_write_up_and_asks_nobody(world):
    world.provider.script = one_helper(reads_for_ever, token_budget=40_000)
    status = await world.run()
    helper = status.runs[1]
    assert (status.state, status.scaled_down, helper.grant) == ("done", False, 40_000)
    assert 25_000 < helper.grant_used <= 40_000
    assert status.answer.startswith("[Incomplete: the grant of 40k tokens ran out]\nclosing words")
    assert [event.then for event in await world.events(status, events.Exhausted)] == ["close"]
    await world.audit(status)


async def test_helpers_that_pass_on_their_whole_grant_stay_within_the_budget(world):
    def script(turn):
        if turn.task != "go" and turn.step < 3:
            return reads_for_ever(turn)
        if "delegate" in turn.request.tools and turn.step < 5:
            return delegate("below", token_budget=100_000 if turn.step == 4 else [1000, 100_000])
        return reads_for_ever(turn)

    world.provider.script = script
    status = await world.run(tokens="100k", on_exhausted="finish")
    assert (status.state, status.budget.tree.used.depth) == ("done", 3)
    await world.audit(status)


async def test_a_helper_has_the_same_grant_and_spend_after_a_crash(world):
    async def helper(turn):
        if len(world.provider.turns) == 4:
            await trio.sleep_forever()
        return reads_for_ever(turn)

    world.provider.script = one_helper(helper, token_budget=60_000)
    status = await world.begin()
    await world.provider.until(lambda: len(world.provider.turns) == 4)
    before = await world.status(status)
    await world.restart()
    after = await world.status(status)
    assert after.runs[1].grant == 60_000
    assert after.budget.session.estimated.tokens == before.budget.session.held.tokens
    assert after.runs[1].grant_used >= before.runs[1].grant_used + before.budget.session.held.tokens
    status = await world.wait(status)
    assert (len(status.runs), status.runs[1].grant_used <= 60_000) == (2, True)
    await world.audit(status)


async def test_a_helper_that_fails_at_once_returns_its_grant_and_spares_its_siblings(world):
    async def script(turn):
        if turn.task == "bad":
            return await turn.exchange.respond(400, {"error": {"message": "it is bad"}})
        if turn.task == "go" and not turn.step:
            return delegate("bad", "good", token_budget=70_000)
        return say("fine")

    world.provider.script = script
    status = await world.run(helper_tokens="100k")
    assert [run.state for run in status.runs] == ["done", "failed", "done"]
    assert "it is bad" in world.provider.turns[-1].results[0]
    await world.audit(status)


async def test_a_pool_refuses_the_grant_that_does_not_fit_with_the_figures(world):
    def script(turn):
        if turn.task == "go" and not turn.step:
            sizes = (500_000, 300_000, 300_000)
            return use(*(call("delegate", brief="b", token_budget=size) for size in sizes))
        return say("ok")

    world.provider.script = script
    status = await world.run(helper_tokens="1m", on_exhausted="finish")
    assert "200000 tokens left to grant, 300000 needed" in world.provider.turns[-1].results[2]
    assert status.budget.helpers.used.tokens == sum(run.tokens for run in status.runs[1:])


async def test_the_root_is_never_charged_to_the_pool_or_stopped_by_it(world):
    world.provider.script = lambda turn: reads_for_ever(turn) if turn.step < 8 else say("end")
    status = await world.run(helper_tokens=3000)
    assert (status.answer, status.budget.helpers.used.tokens) == ("end", 0)


async def test_a_range_for_the_pool_gives_every_helper_a_grant_within_it(world):
    world.provider.script = fan_out(2, 1)
    status = await world.run(helper_tokens="40k-100k")
    assert status.budget.helpers.limits.floor == 40_000
    assert all(40_000 <= run.grant <= 100_000 for run in status.runs[1:])
    assert status.answer == "the answer, from 2 results"


async def test_with_no_pool_and_no_grant_a_helper_earmarks_nothing(world):
    async def helper(turn):
        seen.append(await world.call_once(GetTokenBudgetStatus(session="s_1")))
        return say("ok")

    seen, world.provider.script = [], one_helper(helper)
    status = await world.run()
    assert (status.runs[1].grant, seen[0].helpers.set_aside.tokens) == (None, 0)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"token_budget": 0}, "must be at least"),
        ({"token_budget": 500}, "must be at least"),
        ({"token_budget": -5}, "negative"),
        ({"token_budget": [9e4, 5e4]}, "smaller number first"),
        ({"token_budget": 10**30}, "oo large|bad arguments"),
        ({"tools": ["shell"]}, "no tool 'shell'"),
        ({"model": "openai/gpt-4o"}, "has not chosen its provider"),
        ({"model": "local/unpriced"}, "price is not known"),
        ({"output": {"type": "nonsense"}}, "not a usable schema"),
        ({"output": {"$ref": "#"}}, "may not use"),
    ],
)
async def test_a_bad_delegation_is_a_tool_error_and_starts_nothing(world, arguments, told):
    world.provider.script = one_helper(None, **arguments)
    status = await world.run()
    assert re.search(told, status.answer)
    assert len(status.runs) == 1


async def test_a_helper_gets_only_the_tools_named_and_may_use_a_cheaper_model(world):
    world.configure(tables='[models."local/cheap"]\nusd_per_million = { input = 0, output = 0 }')
    asked = {"tools": ["write_file"], "model": "local/cheap", "title": "Short"}
    world.provider.script = one_helper(lambda turn: use(call("shell", command="true")), **asked)
    status = await world.run(access="full", usd="1")
    request = world.provider.turns[2].request
    assert (request.model, "write_file" in request.tools) == ("cheap", True)
    assert "no tool 'shell'" in world.provider.turns[2].results[0]
    assert (status.runs[1].title, status.runs[1].usd) == ("Short", "0")


async def test_an_answer_is_checked_against_its_schema_with_bounded_retries(world):
    schema = {"type": "object", "required": ["n"]}
    answers = iter(["prose", '```json\n{"n": 1}\n```'])
    world.provider.script = one_helper(lambda turn: say(next(answers)), output=schema)
    assert (await world.run()).answer.startswith('{"n": 1}\n')

    world.provider.turns, world.provider.script = [], one_helper(lambda _: say("{}"), output=schema)
    status = await world.run()
    assert (status.runs[1].state, len(world.provider.turns)) == ("failed", 5)
    assert "did not match the schema" in status.answer


@pytest.mark.parametrize("which", ["model", "helper_model"])
async def test_a_dollar_budget_refuses_an_unpriced_model_unsent(world, which):
    with pytest.raises(Refused, match=r'\[models."local/other"\]'):
        await world.begin(usd="1", **{which: "local/other"})
    assert world.provider.turns == []


async def test_an_unpriced_models_cost_is_unknown_and_not_zero(world):
    status = await world.run(model="local/other", tokens="100k")
    assert (status.state, status.budget.session.used.usd, status.runs[0].usd) == (
        "done",
        None,
        None,
    )
    assert (await world.receipt(status)).total.usd is None


@pytest.mark.parametrize(
    ("helpers", "grants"),
    [
        (3, [200_000] * 3),
        (2, [300_000] * 2),
        (4, [200_000] * 3),
        (1, [600_000]),
    ],
)
async def test_helpers_that_cannot_wait_for_a_refund_share_a_pools_range(world, helpers, grants):
    world.provider.script = fan_out(helpers, 3)
    status = await world.run(helper_tokens="200k-600k", on_exhausted="finish")
    assert [run.grant for run in status.runs[1:]] == grants
    assert status.scaled_down == (helpers > len(grants))
