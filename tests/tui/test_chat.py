"""Prompts, commands, helpers and history."""

import re

import trio
from textual.events import Paste

from outlay.tui import app, chat
from tests.providers import wire
from tests.support.provider import call, say, use
from tests.tui.rig import under_asyncio

HOSTILE = "[red]x[/] [@click=app.quit]q[/] [/no] \x1b]0;t\x07"


@under_asyncio
async def test_a_pasted_prompt_is_sent_whole_and_quitting_leaves_its_reply_streaming(rig):
    async def script(turn):
        await turn.exchange.events([wire.chunk(content="**half** a reply")], end=False)
        await trio.sleep_forever()

    rig.provider.script = script
    async with rig.chat() as seat:
        seat.app.post_message(Paste("one\rtwo"))
        await seat.press("ctrl+j", *"3x", "backspace", "enter")
        await seat.sees("half a reply")
        await seat.press("ctrl+q")
    status = await rig.do(rig.world.status, seat.chat.status)
    assert status.state == "running"
    assert rig.provider.turns[0].request.messages[0].text.startswith("one\ntwo\n3\n")
    async with rig.chat(status) as seat:
        await seat.sees("half a reply")
        await seat.press("escape")
        await seat.sees("Esc again")
        assert seat.chat.working
        await seat.press("escape")
        await seat.sees("Stopped.")
        assert "half a reply" in seat.screen


@under_asyncio
async def test_a_refusal_is_a_line_and_gives_the_text_back(rig):
    rig.world.configure(provider='api_key_env = "LOCAL_KEY"')
    async with rig.chat() as seat:
        for typed, refusal in {
            "/budget 20": "'20' is ambiguous",
            "/preset": "write /preset NAME",
            "/nope": "there is no /nope",
            "my words": "LOCAL_KEY",
        }.items():
            await seat.send(typed)
            await seat.until(lambda typed=typed: seat.prompt.text == typed)
            await seat.sees(refusal)
            seat.prompt.clear()
    assert rig.provider.turns == []


@under_asyncio
async def test_commands_set_limits_and_move_between_sessions(rig):
    rig.provider.script = lambda turn: say("first answer")
    async with rig.chat(size=(100, 40), budget={"tokens": "100k"}) as seat:
        for typed, seen in {
            "/budget 400k 2usd": "0/400k tokens",
            "/budget helpers 50k": "0/50k for helpers",
            "/preset quick": "· quick ·",
            "/model local/m": "go to local/m",
            "hello": "  done",
            "/receipt": "By cause",
            "/fork": "fork of s_1",
        }.items():
            await seat.send(typed)
            await seat.sees(seen)
        await seat.sees("first answer")
        assert "/400k tokens" in seat.screen
        await seat.send("/handoff")
        await seat.until(lambda: seat.chat.session == "s_3")
        await seat.send("/new")
        await seat.sees("0/100k tokens")
        await seat.send("/sessions")
        await seat.sees("Enter picks")
        await seat.press("end", "enter")
        await seat.sees("outlay  s_1")


@under_asyncio
async def test_a_helper_is_opened_messaged_and_stopped_and_its_words_stay_text(rig):
    async def script(turn):
        if turn.task != "go":
            await trio.sleep_forever()
        if turn.step:
            return say(HOSTILE)
        return use(call(HOSTILE), call("delegate", brief=HOSTILE, token_budget=500_000))

    rig.provider.script = script
    async with rig.chat(size=(160, 30)) as seat:

        def assert_inert():
            styles = [part.style for strip in seat.strips for part in strip if part.style]
            assert not any(style.link or "@click" in style.meta for style in styles)
            assert "\x1b" not in seat.screen
            assert "[red]x[/] [@click=app.quit]q[/]" in seat.screen

        await seat.send("go")
        await seat.sees("budget 0/500k")
        assert_inert()
        await seat.pilot.click("Meters")
        await seat.press("down", "enter")
        await seat.sees("[/no] \\x1b]0;t\\x07")
        await seat.sees("Message this helper")
        await seat.send("hurry")
        await seat.sees("Sent.")
        assert_inert()
        await seat.press("ctrl+x", "escape")
        await seat.sees("  done")
        assert_inert()
        assert [run.state for run in seat.chat.status.runs] == ["done", "stopped"]


async def long_session(rig, monkeypatch):
    monkeypatch.setattr(chat, "PAGE_EVENTS", 20)
    rig.provider.script = lambda turn: (
        say(f"reply to {turn.task}") if turn.step else use(call("list_files", pattern="f1.txt"))
    )
    status = await rig.do(rig.world.run, "prompt 0")
    for number in range(1, 10):
        await rig.do(rig.world.run, f"prompt {number}", session=status.session)
    return status


@under_asyncio
async def test_older_pages_are_read_only_when_scrolled_to(rig, monkeypatch):
    async with rig.chat(await long_session(rig, monkeypatch)) as seat:
        await seat.sees("reply to prompt 9")
        assert seat.chat.history.unread == 30
        await seat.press("pageup")
        await seat.sees("more below")
        await seat.until(lambda: "reply to prompt 0" in seat.screen or seat.app.action_page(-1))
        assert len(seat.chat.history.blocks) == 30


@under_asyncio
async def test_a_layout_before_the_first_page_is_drawn_reads_no_older_page(rig, monkeypatch):
    """The pane is still empty then, and so shows its top."""
    monkeypatch.setattr(app, "FRAME_S", 1)
    async with rig.chat(await long_session(rig, monkeypatch)) as seat:
        await seat.until(lambda: seat.chat.has_older)
        await seat.pilot.resize_terminal(81, 24)
        await seat.sees("reply to prompt 9")
        assert seat.chat.history.unread == 30


async def test_with_no_terminal_it_says_so(world):
    done = await world.outlay()
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("\n") == 1
    assert "needs a terminal" in done.stderr


@under_asyncio
async def test_stopping_names_the_prompt_it_drops_and_keeps_the_tree_and_the_meter(rig):
    rig.provider.script = lambda turn: (
        use(call("delegate", brief="the helper")) if turn.task == "go" else trio.sleep_forever()
    )
    async with rig.chat(size=(140, 30)) as seat:
        await seat.send("go")
        await seat.sees("└ ● the helper")
        await seat.send("q1")
        await seat.sees("Queued: q1")
        await seat.send("/stop")
        for seen in ("Dropped before it started: q1", "Stopped.", "└ ■ the helper", "1/10 helpers"):
            await seat.sees(seen)
        assert seat.screen.count("Stopped.") == 1


@under_asyncio
async def test_before_the_first_prompt_the_limits_are_those_that_it_will_have(rig):
    async with rig.chat(size=(100, 40), budget={"preset": "quick"}, time="7min") as seat:
        await seat.sees("0s/7min")
        await seat.send("/budget")
        await seat.until(lambda: re.search(r"prompt depth +0 +1 +preset quick", seat.screen))
        assert re.search(r"prompt time +0s +7min +you", seat.screen)
        await seat.send("/preset normal")
        await seat.sees("0/10m tokens")
        assert "0s/7min" in seat.screen


@under_asyncio
async def test_a_model_of_an_unknown_provider_is_taken_with_a_warning(rig):
    async with rig.chat(size=(160, 24), model="nada/x") as seat:
        await seat.sees("no model of 'nada'")
        await seat.send("/model local/unlisted")
        await seat.send("/model nope/x")
        await seat.sees("no model of 'nope'")
        assert (seat.screen.count("no model of"), seat.chat.model) == (2, "nope/x")
