import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.config import McpConfig
from outlayd.tools.base import EXACT_BYTES_MAX, OUTPUT_BYTES_MAX
from outlayd.tools.mcp import open_servers

SERVER = str(Path(__file__).with_name("sample_mcp_server.py"))
BROKEN = {"broken": McpConfig(command="sh", args=["-c", "echo no licence >&2"])}


def over_stdio(**settings):
    return McpConfig(command=sys.executable, args=[SERVER], **settings)


async def test_a_server_over_stdio(agent, home, monkeypatch, capfd):
    monkeypatch.setenv("MADE_UP_API_KEY", "x")
    servers = {"my": over_stdio(env={"GREETING": "hi:${HOME}"}, timeout_s=1)}
    async with open_servers(servers, agent.workspace, agent.person) as opened:
        assert opened.problems == []
        about, *others = opened.tools
        assert re.fullmatch(r"my__about_me_[0-9a-f]{8}", about)
        assert others == ["my__authorization", "my__die", "my__hang", "my__repeat"]
        repeat = opened.tools["my__repeat"]
        assert repeat.description == "Repeat a text." and b'"times"' in bytes(repeat.parameters)

        assert await agent.text(repeat, text="é", times=2) == "éé"
        assert len(await agent.text(repeat, text="x", times=10**6)) < OUTPUT_BYTES_MAX + 100
        assert (await agent.call(repeat, text="x")).is_error
        assert "no answer in 1 s" in await agent.refusal(opened.tools["my__hang"])
        pid, greeting, key = (await agent.text(opened.tools[about])).split()
        assert (greeting, key) == (f"hi:{home}", "None")

        question = await agent.question(repeat, text="x")
        assert question.kind == "my__repeat" and '"text": "x"' in question.detail
        assert await agent.but(access="full").question(repeat) is None
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    assert "noise" not in capfd.readouterr().err


async def test_a_script_gets_a_whole_result_or_an_error(agent):
    script = agent.as_script()
    async with open_servers({"my": over_stdio()}, agent.workspace, agent.person) as opened:
        repeat = opened.tools["my__repeat"]
        assert await script.text(repeat, text="x", times=100_000) == "x" * 100_000
        assert "too large" in await script.refusal(repeat, text="x", times=EXACT_BYTES_MAX + 1)


async def test_a_server_over_http_and_servers_that_die(agent):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        fd = listener.fileno()
        process = subprocess.Popen([sys.executable, SERVER, str(fd)], pass_fds=[fd], env={})
    servers = {
        "web": McpConfig(url=url, headers={"Authorization": "Bearer ${TOKEN}"}),
        "local": over_stdio(tools=["die", "repeat", "typo"]),
    }
    agent = agent.but(environment={"TOKEN": "made-up"})
    try:
        async with open_servers(servers, agent.workspace, agent.person) as opened:
            assert opened.problems == ["MCP server local: it has no tool named typo"]
            assert list(opened.tools)[:2] == ["local__die", "local__repeat"]
            assert "local__hang" not in opened.tools
            assert await agent.text(opened.tools["web__authorization"]) == "Bearer made-up"
            for name in servers:
                for tool in ("die", "repeat"):
                    refusal = await agent.refusal(opened.tools[f"{name}__{tool}"])
                    assert refusal.startswith(f"MCP server {name} failed")
    finally:
        process.kill()
        process.wait()


async def test_each_server_that_cannot_start_is_one_line(agent, monkeypatch):
    monkeypatch.setattr("outlayd.tools.mcp_connection.START_TIMEOUT_S", 1.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        servers = BROKEN | {
            "down": McpConfig(url=url),
            "missing": McpConfig(command="no-such-program"),
            "silent": McpConfig(command="sh", args=["-c", "cat > /dev/null; :"]),
            "unset": McpConfig(url=url, headers={"Authorization": "${TOKEN}"}),
        }
        async with open_servers(servers, agent.workspace, agent.person) as opened:
            assert opened.tools == {}
    causes = ["no licence", "onnect", "No such file", "no answer", "TOKEN is not set"]
    for name, cause, problem in zip(servers, causes, opened.problems, strict=True):
        assert re.fullmatch(f"MCP server {name}: .*{cause}.*", problem)


@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_callers_exception_comes_out_as_it_is(agent, cancelled):
    with pytest.raises(KeyError), trio.CancelScope() as scope:
        async with open_servers(BROKEN, agent.workspace, agent.person):
            if cancelled:
                scope.cancel()
            raise KeyError


async def test_cancelling_ends_the_servers(agent):
    with trio.CancelScope() as scope:
        async with open_servers(
            {"my": over_stdio(tools=["about.me"])}, agent.workspace, agent.person
        ) as opened:
            pid = (await agent.text(*opened.tools.values())).split()[0]
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_the_extra_is_needed_only_with_a_server(agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    async with open_servers({}, agent.workspace, agent.person) as opened:
        assert opened.tools == {}
    with pytest.raises(Refusal, match=r"`mcp.broken` needs the `mcp` extra"):
        async with open_servers(BROKEN, agent.workspace, agent.person):
            pass


@pytest.mark.parametrize("table", ["", "command = 'a'\nurl = 'http://b'", "args = ['a']"])
def test_a_server_has_a_command_or_a_url(table):
    with pytest.raises(Refusal, match=r"config.toml: give either `command`.*mcp"):
        config.parse(f"[mcp.one]\n{table}", Path("config.toml"))
