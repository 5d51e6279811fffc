"""Bad lines, and the real command with the official SDK as its client."""

import asyncio
import json
import os
import signal

import acp
import pytest
import trio
from acp.schema import TextContentBlock

from outlay import Client
from outlay.acp import rpc
from outlay.display.cards import PAUSE_TITLE
from tests.acp.editor import Failed, conform
from tests.support.provider import fan_out, say
from tests.support.world import DEADLINE_S, OUTLAY


async def test_each_bad_line_gets_its_error_and_the_next_is_served(world, connect, monkeypatch):
    monkeypatch.setattr(rpc, "LINE_BYTES_MAX", 2**20)
    await (editor := connect()).new()

    async def code_of(answer):
        with pytest.raises(Failed) as failed:
            await answer
        return failed.value.code

    for line, code in (
        (b"{nope", -32700),
        (b'{"method":"\xff"}', -32700),
        (b"[]", -32600),
        (b"{}", -32600),
        (b'{"id":true,"method":"initialize"}', -32600),
        (b"x" * (2**20 + 1), -32600),
    ):
        await editor.stream.send_all(line + b"\n")
        assert await code_of(editor.answer_to(None)) == code
    for method, params, code in (
        ("session/teleport", {}, -32601),
        ("session/new", {}, -32602),
        ("session/new", {"cwd": "relative"}, -32602),
        ("session/list", {"cursor": "x"}, -32602),
        ("session/load", {"sessionId": "s_999", "cwd": "/"}, -32002),
        ("session/load", {"sessionId": editor.session, "cwd": "/"}, -32602),
        ("session/prompt", {"sessionId": "s_999", "prompt": []}, -32002),
    ):
        assert await code_of(editor.call(method, **params)) == code
    await editor.send({"method": "_unknown/notification"}, {"id": 77, "result": None})
    assert await editor.prompt("half a pair: \ud83d") == "done"
    assert world.provider.tasks() == ["half a pair: ?"]
    assert [one for one in editor.heard if "method" not in one] == []


@pytest.mark.parametrize(
    "block", [" ", "/stop it", {"type": "image", "data": ""}, {"type": "smell"}]
)
async def test_a_refused_prompt_has_outlays_code(editor, block):
    with pytest.raises(Failed) as failed:
        await editor.prompt(block)
    assert (failed.value.code, failed.value.data) == (-32602, {"code": "bad_request"})


async def test_a_request_that_is_piped_in_is_answered_before_the_exit(world):
    done = await world.outlay("acp", stdin=b'{"id":1,"method":"initialize"}\n')
    conform("initialize", json.loads(done.stdout)["result"])
    assert done.returncode == 0


async def test_a_limit_that_would_spoil_every_prompt_is_refused_at_the_start(world):
    done = await world.outlay("acp", "--time", "30")
    assert (done.returncode, "90s" in done.stderr) == (2, True)
    done = await world.outlay("acp", "--max-depth", "33")
    assert (done.returncode, "32" in done.stderr) == (2, True)


class Agreeable:
    """An SDK client that would grant anything."""

    def __init__(self):
        self.said, self.asked, self.costs = "", [], []

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text
        elif update.session_update == "usage_update":
            self.costs.append(update.cost.amount)

    async def request_permission(self, options, **_):
        self.asked.append(options)
        return {"outcome": {"outcome": "selected", "optionId": options[0].option_id}}


async def test_the_sdk_drives_a_pause_and_more_through_a_daemon_kill(cold):
    client, work = Agreeable(), fan_out(2, 8)
    daemon = Client(cold.home, environment={}, start=False)
    pids = []

    def script(turn):
        if turn.task == "go" and turn.step and not pids:
            pids.append(daemon.hello().pid)
            os.kill(pids[0], signal.SIGKILL)
            return say("lost with the daemon")
        return work(turn)

    async def drive():
        arguments = ("acp", "--budget", "25k", "--max-children", "2")
        spawned = acp.spawn_agent_process(client, OUTLAY, *arguments, env=cold.environment)
        async with asyncio.timeout(DEADLINE_S), spawned as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = (await agent.new_session(cwd=str(cold.work), mcp_servers=[])).session_id
            for typed, awaited in (("go", PAUSE_TITLE), ("/more 1m", "from 2 results")):
                assert awaited not in client.said
                block = TextContentBlock(type="text", text=typed)
                answer = await agent.prompt(session_id=session, prompt=[block])
                assert answer.stop_reason == "end_turn" and awaited in client.said
            return session

    cold.provider.script = script
    client.session = await trio.to_thread.run_sync(asyncio.run, drive())
    budget = (await cold.status(client)).budget
    assert (budget.session.limits.tokens, budget.tree.limits.children) == (1_025_000, 2)
    assert (client.asked, client.costs[-1]) == ([], float(budget.session.used.usd))
    assert daemon.hello().pid != pids[0]
