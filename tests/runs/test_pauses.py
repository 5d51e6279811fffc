"""Running out: the three policies, the three choices, and the card."""

import pytest
import trio

from outlay import AlreadyAnswered, BadRequest
from outlay_protocol import commands, events
from tests.support.provider import call, delegate, fan_out, say, use


def deep(turn):
    """The root starts a child, which starts a grandchild, which reads for ever."""
    if turn.task == "grandchild":
        return use(call("read_file", path=f"f{turn.step % 40}.txt"), text=f"found {turn.step}")
    if turn.step == 0:
        return delegate("grandchild" if turn.task == "child" else "child")
    return say(f"{turn.task} heard: {turn.results[0][:300]}")


async def test_a_job_that_is_paused_killed_and_continued_makes_the_same_calls(world):
    world.provider.script = fan_out(6, 8)
    await world.run()
    unbroken, world.provider.turns = sorted(world.provider.tasks()), []

    status = await world.run(tokens="60k")
    pause = status.pause.id
    await world.restart()
    status = await world.wait(status)
    assert status.pause.id == pause
    status = await world.resume(status, more="1m")
    assert (status.answer, world.provider.cut_off) == ("the answer, from 6 results", 0)
    assert sorted(world.provider.tasks()) == unbroken
    assert status.budget.session.estimated.tokens == 0


async def test_two_answers_after_a_kill_make_one_raise_and_the_second_is_told(world):
    world.provider.script = fan_out(4, 39)
    status = await world.run(usd="0.2")
    await world.restart()
    told = []

    async def answer():
        try:
            await world.call_once(
                commands.ResumePause(pause=status.pause.id, choice="continue", usd="1")
            )
        except AlreadyAnswered as error:
            told.append(error.message)

    async with trio.open_nursery() as clients:
        clients.start_soon(answer)
        clients.start_soon(answer)
    assert told == [f"pause {status.pause.id} was already answered: continue"]
    assert (await world.wait(status)).budget.session.limits.usd == "1.2"
    await world.audit(status)


async def test_a_clean_restart_keeps_the_same_pause(world):
    status = await world.run(tokens=0)
    await world.shut_down()
    await world.start()
    assert (await world.wait(status)).pause == status.pause


async def test_continue_adds_the_original_size_each_time(world):
    world.provider.script = fan_out(4, 39)
    status = await world.run(tokens="100k")
    assert [one.amount for one in status.pause.raises] == [100_000]
    status = await world.resume(await world.resume(status))
    assert status.budget.session.limits.tokens == 300_000
    assert [one.amount for one in (await world.receipt(status)).raises] == [100_000] * 2


async def test_a_raise_that_is_too_small_still_funds_the_first_parked_step(world):
    status = await world.run(tokens=0)
    status = await world.resume(status, tokens=1)
    assert (status.answer, world.provider.turns[0].request.output_cap) == ("done", 4096)
    await world.audit(status)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ({"more": "2usd"}, "wrong unit"),
        ({"usd": "2"}, "wrong unit"),
        ({"more": "lots"}, "cannot read"),
        ({"more": "-5"}, "negative"),
        ({"more": "off"}, "cannot read"),
        ({"more": "1,5m"}, "ambiguous"),
        ({"choice": "finish", "tokens": 5}, "goes with continue"),
    ],
)
async def test_a_bad_answer_leaves_the_pause_open(world, answer, why):
    status = await world.run(tokens=0)
    with pytest.raises(BadRequest, match=why):
        await world.resume(status, **answer)
    assert (await world.status(status)).pause.id == status.pause.id


async def test_the_limit_running_out_in_a_grandchild_meets_each_policy(world):
    world.provider.script = deep
    paused, finished, failed = [
        await world.run(tokens="80k", on_exhausted=policy) for policy in ("pause", "finish", "fail")
    ]
    assert (paused.state, finished.state, failed.state) == ("paused", "done", "failed")
    assert "found" in paused.partial
    assert "found" in failed.partial
    assert (failed.error_code, failed.error) == (
        "budget",
        "Ran out of the session budget of 80k tokens.",
    )
    assert finished.notes == ["Finished without helpers: the session budget of 80k tokens ran out."]
    for status in (paused, finished, failed):
        assert 50_000 < status.budget.session.used.tokens <= 80_000


async def test_finish_ends_helpers_without_another_call_and_the_root_gets_findings(world):
    world.provider.script = deep
    status = await world.run(tokens="80k")
    before = len(world.provider.turns)
    status = await world.resume(status, "finish")
    (last,) = world.provider.turns[before:]
    assert (status.state, status.scaled_down) == ("done", True)
    assert "found" in last.results[0]
    await world.audit(status)


async def test_finish_after_a_shape_limit_lets_live_helpers_complete(world):
    world.provider.script = fan_out(6, 2)
    status = await world.run(preset="quick")
    assert status.pause.exhausted == ["children"]
    assert status.pause.remains == ["part 4", "part 5"]
    assert len(status.pause.done) == 4
    assert "going by finished helpers" in status.pause.estimate_text
    status = await world.resume(status, "finish")
    results = world.provider.turns[-1].results
    assert ["is done" in result for result in results] == [True] * 4 + [False] * 2
    assert "finishing without helpers" in results[-1]
    await world.audit(status)


async def test_more_is_in_the_exhausted_unit(world):
    world.provider.script = fan_out(6, 0)
    status = await world.resume(await world.run(preset="quick"), more="20")
    assert (status.budget.tree.limits.children, status.scaled_down) == (24, False)
    assert status.answer == "the answer, from 6 results"


async def test_stop_ends_every_run_and_keeps_the_findings(world):
    world.provider.script = deep
    status = await world.resume(await world.run(tokens="80k"), "stop")
    assert {run.state for run in status.runs} == {"stopped"}
    assert "found" in status.partial
    await world.audit(status)


async def test_a_pause_withdraws_itself_when_a_new_total_lets_its_steps_fit(world):
    world.provider.script = fan_out(3, 6)
    status = await world.run(tokens="30k")
    await world.set_budget(status, tokens="off")
    assert (await world.wait(status)).state == "done"
    assert [one.outcome for one in await world.events(status, events.PauseClosed)] == ["withdrawn"]
    with pytest.raises(AlreadyAnswered, match="withdrawn"):
        await world.resume(status)


async def test_another_preset_reaches_a_parked_spawn(world):
    world.provider.script = fan_out(6, 0)
    status = await world.run(preset="quick")
    assert (await world.set_budget(status, preset="normal")).tree.limits.children == 10
    assert (await world.wait(status)).answer == "the answer, from 6 results"


async def test_a_lowering_aborts_nothing_and_stops_a_grandchilds_next_step(world):
    released = trio.Event()

    async def script(turn):
        if turn.task == "grandchild":
            await released.wait()
        return deep(turn)

    world.provider.script = script
    status = await world.begin()
    await world.provider.until(lambda: "grandchild" in world.provider.tasks())
    await world.set_budget(status, tokens=0)
    released.set()
    status = await world.wait(status)
    assert (status.state, len(world.provider.turns)) == ("paused", 3)
    assert status.budget.session.used.tokens == world.provider.tokens


async def test_dropping_one_helper_funds_the_rest(world):
    def script(turn):
        if turn.task == "go" and not turn.step:
            return delegate("first", "second", token_budget=60_000)
        if turn.task == "first":
            return delegate("a", "b", "c")
        return say(f"{turn.task} is done")

    world.provider.script = script
    status = await world.run(tokens="100k", children=2)
    assert status.state == "paused"
    first = next(run for run in status.runs if run.title == "first")
    await world.call(commands.Stop(session=status.session, run=first.id))
    status = await world.wait(status)
    assert status.state == "done"
    assert "second is done" in world.provider.turns[-1].results[1]
    await world.audit(status)


async def test_every_budget_stop_has_an_event_with_figures_and_a_remedy(world):
    status = await world.run(tokens=1000)
    (event,) = await world.events(status, events.Exhausted)
    assert (event.limits[0].limit, event.then) == (1000, "pause")
    assert event.remedy == f"outlay budget {status.session} AMOUNT"


async def test_a_pause_that_nobody_answers_finishes_after_seven_days(wall_clock, world):
    world.provider.script = deep
    status = await world.run(tokens="80k")
    await wall_clock.set(status.pause.expires_at - 60)
    assert (await world.status(status)).state == "paused"
    await wall_clock.set(status.pause.expires_at)
    status = await world.until(status, lambda status: status.state == "done")
    assert (status.scaled_down, status.notes[0]) == (True, "Nobody answered the pause in 7d.")


async def test_time_stops_new_steps_and_waiting_for_a_person_is_free(mock_clock, world):
    mock_clock.rate = 1

    def script(turn):
        mock_clock.jump(4)
        return use(call("read_file", path=f"f{turn.step}.txt"))

    world.provider.script = script
    status = await world.run(time="10s")
    assert (status.pause.exhausted, len(world.provider.turns)) == (["time"], 3)
    mock_clock.jump(3600)
    await world.restart()
    assert 12 <= (await world.status(status)).budget.tree.used.seconds < 60
    status = await world.resume(status, "finish")
    assert (status.state, world.provider.turns[-1].closing) == ("done", True)


async def test_a_lost_closing_call_leaves_the_findings_as_the_answer(world):
    async def script(turn):
        if turn.task == "go" and turn.step:
            return await turn.exchange.respond(400, {"error": {"message": "no"}})
        return deep(turn)

    world.provider.script = script
    status = await world.run(tokens="80k", on_exhausted="finish")
    assert (status.state, "found" in status.answer) == ("done", True)
    await world.audit(status)


async def test_huge_findings_are_trimmed_only_in_the_closing_request_and_replayed_as_sent(world):
    def script(turn):
        if turn.task.startswith("part"):
            return say("long " * 3000)
        return say("short") if turn.step or turn.task != "go" else fan_out(8, 0)(turn)

    world.provider.script = script
    status = await world.run(tokens="70k", on_exhausted="finish")
    closing = world.provider.turns[-1]
    assert (status.answer, closing.closing) == ("short", True)
    assert any("[trimmed]" in result for result in closing.results)
    export = await world.call(commands.ExportSession(session=status.session))
    assert any("long " * 3000 in message.text for message in export.conversations[0].messages)

    await world.restart()
    await world.run("again", session=status.session, tokens="off")
    sent = closing.request.messages
    assert world.provider.turns[-1].request.messages[: len(sent)] == sent


async def test_a_scaled_down_outcome_has_its_note_after_many_other_notes(world):
    async def script(turn):
        if turn.task.startswith("part"):
            return await turn.exchange.respond(400, {"error": {"message": f"no {turn.task}"}})
        return job(turn) if turn.step == 0 else delegate("more") if turn.step == 1 else say("end")

    world.provider.script, job = script, fan_out(20, 0)
    status = await world.run(children=20, on_exhausted="finish")
    assert status.scaled_down
    assert any("ran out" in note for note in status.notes)


async def test_a_number_that_looks_like_tokens_is_never_taken_for_dollars(world):
    status = await world.run(usd="0")
    for typed in ("200000", "200_000"):
        with pytest.raises(BadRequest, match="ambiguous"):
            await world.resume(status, more=typed)
    assert (await world.resume(status, more="2")).budget.session.limits.usd == "2"


async def test_no_answer_raises_the_depth_past_its_most(world):
    world.provider.script = deep
    with pytest.raises(BadRequest, match="most depth"):
        await world.resume(await world.run(depth=0), more="100")
