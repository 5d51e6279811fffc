"""The pause card and approvals, as a person meets them."""

import math

import pytest

from outlay_protocol import events
from tests.support.provider import call, fan_out, say, use
from tests.tui.rig import under_asyncio


async def paused(rig):
    rig.provider.script = fan_out(2, 6)
    status = await rig.do(rig.world.run, tokens="30k")
    assert status.state == "paused"
    return status


async def answers(rig, status):
    return await rig.do(rig.world.events, status, events.PauseClosed)


@pytest.mark.parametrize("choice", ["continue", "finish", "stop"])
@under_asyncio
async def test_each_button_gives_its_answer(rig, choice):
    status = await paused(rig)
    async with rig.chat(status) as seat:
        await seat.reads_card()
        await seat.sees("of 30k tokens used")
        assert await seat.pilot.click(f"#{choice}")
        await seat.until(lambda: status.pause.id in seat.chat.closed)
    assert [one.outcome for one in await answers(rig, status)] == [choice]


@under_asyncio
async def test_typing_answers_nothing_and_nor_does_a_card_that_has_only_just_appeared(rig):
    status = await paused(rig)
    async with rig.chat(status) as seat:
        await seat.reads_card()
        await seat.press("tab", "enter", "up", "down", *"cfsmyan", "tab", "right", "c")
        await seat.until(lambda: seat.prompt.text == "cfsmyan\tc")
        await seat.press("shift+tab", "escape", "s")
        await seat.until(lambda: seat.prompt.text.endswith("cs"))
        seat.card.hears_at = math.inf
        await seat.press("shift+tab", "c", "enter")
        await seat.pilot.click("#stop")
        assert seat.card.has_focus_within
    assert await answers(rig, status) == []


@under_asyncio
async def test_a_bad_amount_is_kept_and_a_good_one_closes_the_card_in_both_chats(rig):
    status = await paused(rig)
    async with rig.chat(status) as other:
        await other.reads_card()
        await other.press("shift+tab")
        async with rig.chat(status) as seat:
            await seat.reads_card()
            await seat.press("shift+tab", "m", *"900f", "enter")
            await seat.sees("cannot read '900f'")
            await seat.press("backspace", "k", "enter")
            await seat.sees("the answer, from 2 results")
        await other.sees("Continue with more: +900k tokens")
        assert not other.card.display
        await other.until(lambda: other.app.focused is other.prompt)
        await other.until(lambda: other.chat.status.budget.session.limits.tokens == 930_000)


@under_asyncio
async def test_the_card_and_what_was_typed_outlive_the_daemon(rig):
    status = await paused(rig)
    async with rig.chat(status) as seat:
        await seat.reads_card()
        await seat.press(*"half")
        await rig.do(rig.world.crash)
        await seat.sees("not connected")  # this client may not start a daemon
        await rig.do(rig.world.start)
        await seat.press("shift+tab", "f")
        await seat.sees("done, scaled down")
        assert seat.prompt.text == "half"
        assert seat.screen.count("Paused.") == 1


@under_asyncio
async def test_each_approval_is_shown_and_answered_on_its_own(rig):
    writes = [call("write_file", path=name, content=f"in {name}\n") for name in ("a", "b")]
    rig.provider.script = lambda turn: say("over") if turn.step else use(*writes)
    async with rig.chat() as seat:
        await seat.send("write")
        await seat.reads_card()
        await seat.sees("+in a")
        await seat.press("shift+tab", "y")
        await seat.sees("+in b")
        await seat.until(lambda: seat.app.focused is seat.prompt)
        await seat.reads_card()
        await seat.press("shift+tab", "n")
        await seat.sees("over")
        assert "+in a" in seat.screen
        assert "✗ write_file b" in seat.screen
    assert [(rig.world.work / name).exists() for name in "ab"] == [True, False]


@pytest.mark.parametrize("size", [(80, 24), (79, 24), (70, 24), (40, 24), (40, 18)])
@under_asyncio
async def test_every_answer_to_a_pause_is_on_a_small_screen(rig, size):
    async with rig.chat(await paused(rig), size=size) as seat:
        for seen in ("c Continue with more", "m amount", "f Finish without helpers", "s Stop"):
            await seat.sees(seen)
        assert "Limit" in seat.screen and "Ask, or /" in seat.screen


@under_asyncio
async def test_an_approvals_answers_and_its_last_line_are_reached_as_the_screen_narrows(rig):
    write = call("write_file", path="a", content="line\n" * 40 + "the end\n")
    rig.provider.script = lambda turn: use(write)
    async with rig.chat() as seat:
        await seat.send("write")
        await seat.reads_card()
        await seat.pilot.resize_terminal(36, 20)
        for seen in ("y Allow", "a Always for this session", "n Deny"):
            await seat.sees(seen)
        await seat.press("shift+tab", *["pagedown"] * 20)
        await seat.sees("+the end")
