"""Keeping a conversation within its context."""

import pytest
import trio

from outlay_protocol import commands
from outlayd.conversation import conversation
from outlayd.metering import retries
from outlayd.providers.messages import Usage
from tests.support.provider import call, delegate, say, use
from tests.support.world import PRICE

OVERFLOW = {"error": {"code": "context_length_exceeded", "message": "maximum context length"}}
SMALL = f"{PRICE}\ncontext_tokens = 8000\nmax_output_tokens = 1000"


def long_job(steps):
    done = iter(range(steps))

    def script(turn):
        if turn.closing:
            return say("the summary")
        step = next(done, None)
        return say("end") if step is None else use(call("read_file", path=f"f{step % 40}.txt"))

    return script


async def test_a_compaction_and_each_retry_have_their_own_ledger_rows(world, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_S", 0.0001)
    world.configure(model=SMALL)
    job, failures = long_job(12), [503, 500]

    async def script(turn):
        if failures:
            return await turn.exchange.respond(failures.pop(0), {"error": {"message": "busy"}})
        return job(turn)

    world.provider.script = script
    status = await world.run()
    receipt = await world.receipt(status)
    assert status.answer == "end"
    assert {cause: spend.calls for cause, spend in receipt.causes.items()} == {
        "turn": 13,
        "retry": 2,
        "compaction": 1,
    }
    lost = receipt.causes["retry"].estimated_tokens
    assert status.budget.session.used.tokens == world.provider.tokens + lost > world.provider.tokens
    assert max(usage.tokens for usage in world.provider.bill) <= 8000
    after = next(turn for turn in world.provider.turns if turn.task.startswith("A summary"))
    assert "the summary" in after.request.messages[0].text
    await world.audit(status)


async def test_a_session_of_hundreds_of_turns_stays_in_its_context_across_a_crash(world):
    world.configure(model=SMALL)
    world.provider.script = long_job(200)
    status = await world.begin()
    await world.provider.until(lambda: len(world.provider.turns) >= 100)
    await world.restart()
    assert (await world.wait(status)).answer == "end"
    assert max(usage.tokens for usage in world.provider.bill) <= 8000
    await world.audit(status)


async def test_an_unaffordable_compaction_pauses(world):
    world.configure(model=SMALL)
    job = long_job(12)

    async def script(turn):
        if len(world.provider.turns) == 4:
            await world.call_once(commands.SetTokenBudget(session="s_1", tokens=10_000))
            return use(call("budget"), usage=Usage(uncached_input=6500, output=10))
        return job(turn)

    world.provider.script = script
    status = await world.run()
    assert (status.state, len(world.provider.turns)) == ("paused", 4)
    assert (await world.resume(status, more="1m")).answer == "end"
    assert world.provider.turns[4].closing


async def test_an_overflow_error_is_met_by_a_compaction(world):
    job = long_job(4)

    async def script(turn):
        if turn.step == 3 and not turn.closing:
            return await turn.exchange.respond(400, OVERFLOW)
        return job(turn)

    world.provider.script = script
    status = await world.run()
    assert status.answer == "end"
    assert (await world.receipt(status)).causes["compaction"].calls == 1


async def test_a_prompt_too_long_for_the_context_does_not_ruin_its_session(world):
    async def script(turn):
        if len(turn.exchange.body) > 60_000:
            return await turn.exchange.respond(400, OVERFLOW)
        return say("fine")

    world.provider.script = script
    status = await world.run("hello")
    assert (await world.run("log " * 20_000, session=status.session)).state == "failed"
    assert (await world.run("never mind that", session=status.session)).state == "done"


async def test_a_crash_in_a_compaction_after_an_overflow_does_not_forget_the_last_step(world):
    """The model repeats a command whose call and result it cannot see."""
    overflows, summarising = [True], trio.Event()

    async def script(turn):
        if turn.closing and not summarising.is_set():
            summarising.set()
            await trio.sleep_forever()
        if b"echo line" not in turn.exchange.body:
            return use(call("shell", command="echo line >> log"))
        if overflows and overflows.pop():
            return await turn.exchange.respond(400, OVERFLOW)
        return say("I ran echo line")

    world.provider.script = script
    status = await world.begin(access="full")
    await summarising.wait()
    await world.restart()
    await world.wait(status)
    assert (world.work / "log").read_text() == "line\n"


async def test_a_summary_after_an_overflow_covers_the_last_step(world):
    async def script(turn):
        if turn.closing or turn.task.startswith("A summary"):
            return say("the summary")
        if turn.task == "part":
            return say("the helper's finding")
        if turn.step == 0:
            return delegate("part")
        return await turn.exchange.respond(400, OVERFLOW)

    world.provider.script = script
    await world.run()
    summarising = next(turn for turn in world.provider.turns if turn.closing)
    assert b"finding" in summarising.exchange.body.partition(b'"go')[2].partition(b'"tools"')[0]


async def test_a_prompt_does_not_encode_again_what_a_summary_replaced(world, monkeypatch):
    def counting(talk, message):
        encoded.append(message)
        return encode(talk, message)

    world.configure(model=SMALL)
    world.provider.script = long_job(100)
    status = await world.run()
    encode, encoded = conversation.Conversation._encode, []
    monkeypatch.setattr(conversation.Conversation, "_encode", counting)
    await world.run("again", session=status.session)
    assert len(encoded) < 60


@pytest.mark.parametrize("spare_bytes", [0, 300])
async def test_a_conversation_too_long_even_to_summarise_is_abridged_and_goes_on(
    world, spare_bytes
):
    """The context is unknown, and turns out to end just after the eighth request."""
    job, sizes, mail = long_job(10), [], "Some context. " * 80 + "Never touch prod."

    async def script(turn):
        if len(sizes) >= 8 and len(turn.exchange.body) > sizes[7] + spare_bytes:
            return await turn.exchange.respond(400, OVERFLOW)
        sizes.append(len(turn.exchange.body))
        if len(sizes) == 8:
            await world.call_once(commands.SendMessage(session="s_1", text=mail))
        return job(turn)

    world.provider.script = script
    status = await world.run()
    assert (status.answer, "context_tokens" in status.notes[0]) == ("end", True)
    abridged = world.provider.turns[-1].request.messages[0].text
    assert all(f"f{step}.txt" in abridged for step in range(8))
    assert mail.encode() in world.provider.turns[-1].exchange.body
    await world.audit(status)


async def test_a_server_that_always_overflows_ends_a_prompt_and_a_handoff(world):
    status = await world.run()
    world.provider.script = lambda turn: turn.exchange.respond(400, OVERFLOW)
    handoff = await world.wait(await world.call(commands.Handoff(session=status.session)))
    again = await world.run("again", session=status.session)
    assert (handoff.error_code, again.error_code) == ("provider", "provider")


async def test_a_model_that_cannot_take_a_conversation_leaves_it_whole_for_one_that_can(world):
    world.provider.script = long_job(8)
    status = await world.run()
    size = len(world.provider.turns[-1].exchange.body)
    world.provider.script = lambda turn: turn.exchange.respond(400, OVERFLOW)
    assert (await world.run("a", session=status.session, model="local/small")).state == "failed"
    world.provider.script = lambda turn: say("back")
    await world.run("b", session=status.session, model="local/m")
    assert len(world.provider.turns[-1].exchange.body) > size
