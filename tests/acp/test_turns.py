"""Prompts, what the editor sees of them, and sessions."""

import re

import pytest
import trio

from outlay.acp import agent
from outlay.display import tree
from outlay_protocol import commands
from tests.acp.editor import Failed
from tests.support.provider import call, fan_out, say, use


async def status_of(world, editor):
    return await world.call(commands.GetStatus(session=editor.session))


async def test_a_turn_shows_its_answer_its_helpers_and_its_cost(world, editor):
    world.provider.script = fan_out(3, 2)
    assert await editor.prompt("survey") == "the answer, from 3 results"
    rows = [(one["title"].partition(": ")[2], one["status"]) for one in editor.tool_calls]
    assert rows == [(f"part {number}", "completed") for number in range(3)]
    status, usage = await status_of(world, editor), editor.updates("usage_update")[-1]
    assert usage["cost"] == {"amount": float(status.budget.session.used.usd), "currency": "USD"}
    spent = editor.tool_calls[0]["content"][0]["content"]["text"]
    assert spent == f"```\n{tree.spend(status.runs[1])}\n```"
    assert usage["used"] == status.runs[0].context_used > 0
    assert editor.updates("user_message_chunk") == []
    assert editor.updates("session_info_update")[0]["title"] == "survey"


async def test_the_person_is_told_once_that_the_editors_mcp_servers_are_not_used(editor):
    server = {"name": "files", "command": "/bin/false", "args": [], "env": []}
    made = await editor.call("session/new", cwd=editor.directory, mcpServers=[server])
    editor.session = made["sessionId"]
    assert "MCP servers" in await editor.prompt("one")
    assert await editor.prompt("two") == "done"


async def test_an_unknown_cost_is_left_out(world, connect):
    world.configure(model="")
    await (editor := connect()).new()
    await editor.prompt("go")
    assert "cost" not in editor.updates("usage_update")[-1]


async def test_replies_are_kept_apart_and_no_escape_or_markup_of_a_tool_takes_effect(world, editor):
    missing = call("read_file", path="``` ![x](y)")
    replies = [use(missing, text="a\x1b[2J\r\nb", piece_chars=1), say("done")]
    world.provider.script = lambda turn: replies[turn.step]
    assert await editor.prompt("go") == "a\\x1b[2J\nb\n\ndone"
    (read,) = editor.tool_calls
    assert (read["kind"], read["status"]) == ("read", "failed")
    assert read["content"][0]["content"]["text"].startswith("````\n")


async def test_links_and_attachments_reach_the_model_and_are_never_commands(world, editor):
    link = {"type": "resource_link", "name": "a b", "uri": "file:///src/a%20b.py"}
    attached = {"type": "resource", "resource": {"uri": "file:///notes.md", "text": "/stop"}}
    await editor.prompt(attached, "against", link, " please")
    assert (
        world.provider.turns[0]
        .request.messages[0]
        .text.startswith(
            "/notes.md against /src/a b.py please\n\nContents of /notes.md:\n```\n/stop\n```"
        )
    )
    await editor.prompt("/more/or/less is a path")
    assert world.provider.tasks()[-1] == "/more/or/less is a path"


@pytest.mark.parametrize("way", ["session/cancel", "$/cancel_request", "session/close"])
async def test_cancelling_stops_the_tree(world, editor, way):
    world.provider.script = lambda turn: trio.sleep_forever()
    turn = await editor.begin("go")
    await world.provider.until(lambda: world.provider.turns)
    await editor.send({"method": way, "params": {"sessionId": editor.session, "requestId": turn}})
    assert await editor.answer_to(turn) == {"stopReason": "cancelled"}
    assert (await world.call(commands.Wait(session=editor.session))).state == "stopped"


async def test_a_cancel_right_behind_its_prompt_is_not_lost(world, editor):
    await editor.send(request := editor.prompting("never"), editor.cancelling())
    assert await editor.answer_to(request["id"]) == {"stopReason": "cancelled"}
    assert await editor.prompt("go") == "done"
    assert world.provider.tasks() == ["go"]


async def test_a_failed_tree_is_an_error_with_its_reason(world, editor):
    world.provider.script = lambda turn: turn.exchange.respond(400, {"error": {"message": "nope"}})
    with pytest.raises(Failed, match="nope"):
        await editor.prompt("go")


async def test_work_outlives_its_editor_and_a_load_replays_it(world, editor, connect):
    gate = trio.Event()

    async def script(turn):
        if turn.step == 0:
            return use(call("read_file", path="f0.txt"), text="reading")
        await gate.wait()
        return say("read it")

    world.provider.script = script
    await editor.begin("go")
    await world.provider.until(lambda: len(world.provider.turns) == 2)
    await editor.stream.send_eof()
    await editor.left.wait()

    await (later := connect()).load(editor.session)
    assert later.updates("user_message_chunk")[0]["content"]["text"] == "go"
    assert (later.said, later.tool_calls[0]["status"]) == ("reading", "completed")
    await (resumed := connect()).load(editor.session, "session/resume")
    gate.set()
    for one, words in ((later, "reading\n\nread it"), (resumed, "\n\nread it")):
        await one.until(lambda one=one, words=words: one.said == words)


async def test_a_stopped_daemon_fails_the_turn_and_the_next_one_catches_up(world, editor):
    world.provider.script = lambda turn: (
        use(call("write_file", path="new", content="")) if turn.step == 0 else say("denied")
    )
    turn = await editor.begin("go")
    await editor.until(editor.asked)
    await world.shut_down()
    with pytest.raises(Failed, match="daemon was stopped"):
        await editor.answer_to(turn)
    await world.start()
    assert "Stopped." in await editor.prompt("/stop")


async def test_sessions_are_listed_in_pages_once_they_have_a_prompt(world, editor, monkeypatch):
    monkeypatch.setattr(agent, "PAGE_SESSIONS", 2)
    for prompt in "abc":
        await world.run(prompt)
    first = await editor.call("session/list", cwd=editor.directory)
    rest = await editor.call("session/list", cursor=first["nextCursor"])
    assert [one["title"] for one in first["sessions"] + rest["sessions"]] == ["c", "b", "a"]
    assert "nextCursor" not in rest
    assert await editor.call("session/list", cwd="/elsewhere") == {"sessions": []}


async def test_modes_are_presets(world, editor, connect):
    await editor.call("session/set_mode", sessionId=editor.session, modeId="quick")
    await editor.prompt("go")
    assert (await status_of(world, editor)).budget.tree.limits.depth == 1
    assert (await connect().load(editor.session))["modes"]["currentModeId"] == "quick"
    await world.set_budget(editor, preset="deep")
    await editor.until(lambda: editor.updates("current_mode_update")[-1]["currentModeId"] == "deep")
    with pytest.raises(Failed, match="choose from"):
        await editor.call("session/set_mode", sessionId=editor.session, modeId="lavish")


@pytest.mark.parametrize(("code", "status"), [(0, "completed"), (3, "failed")])
async def test_a_commands_output_is_its_calls_content(world, connect, code, status):
    shell = call("shell", command=f"printf 'one\\n```\\n'; exit {code}")
    world.provider.script = lambda turn: say("over") if turn.step else use(shell)
    await (editor := connect({"access": "full"})).new()
    await editor.prompt("go")
    (ran,) = editor.tool_calls
    shown = ran["content"][0]["content"]["text"]
    assert (ran["status"], shown) == (status, f"````\none\n```\n[Exit status {code}]\n````")


async def test_before_the_first_prompt_the_limits_are_those_that_it_will_have(connect):
    await (editor := connect({"children": "7"}, preset="quick")).new()
    assert re.search(r"prompt depth +0 +1 +preset quick", await editor.prompt("/budget"))
    await editor.call("session/set_mode", sessionId=editor.session, modeId="normal")
    shown = await editor.prompt("/budget")
    assert re.search(r"prompt children +0 +7 +you\n.*depth +0 +3 +preset normal", shown)


async def test_a_prompt_that_is_dropped_from_the_queue_is_not_called_a_stop(world, editor):
    world.provider.script = lambda turn: trio.sleep_forever()
    await editor.begin("go")
    await world.provider.until(lambda: world.provider.turns)
    queued = await world.begin("next", session=editor.session)
    await world.call(commands.Stop(session=editor.session, run=queued.run))
    await editor.until(lambda: "dropped before it started" in editor.said)
    assert "Stopped." not in editor.said
