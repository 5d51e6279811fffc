"""Real work in a repository: edits, commands, approvals and what an agent cannot reach."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from outlay import AlreadyAnswered
from outlay_protocol import commands, events
from outlayd.agent import wording
from tests.support.provider import call, delegate, say, use

STUBBORN = "(trap '' TERM; exec -a {name} sleep 300) & touch started; wait"


def once(*calls):
    return lambda turn: say("\n---\n".join(turn.results)) if turn.step else use(*calls)


async def answer(world, status, choice):
    await world.call(commands.AnswerApproval(approval=status.approvals[0].id, choice=choice))
    return await world.wait(status)


async def test_two_helpers_fix_a_failing_test_in_a_repository(world, needs_sandbox):
    (world.work / "add.py").write_text("def add(a, b):\n    return a - b\n")
    (world.work / "mul.py").write_bytes(b"def mul(a, b):\r\n    return a - b\r\n")
    check = "from add import add\nfrom mul import mul\nassert (add(2, 3), mul(2, 3)) == (5, 6)\n"
    (world.work / "check.py").write_text(check)
    subprocess.run(["git", "init", "-q"], cwd=world.work, env=world.environment, check=True)
    test = f"{os.path.realpath(sys.executable)} -B check.py && echo passed"
    both_have_read = trio.Event()

    async def script(turn):
        if turn.task == "go":
            steps = [
                use(call("shell", command=test)),
                delegate("add.py", "mul.py", tools=["edit_file"]),
                use(call("shell", command=test)),
            ]
            return steps[turn.step] if turn.step < 3 else say(turn.results[0])
        if turn.step == 0:
            return use(call("read_file", path=turn.task))
        if turn.step == 1:
            if world.provider.in_flight == 2:
                both_have_read.set()
            await both_have_read.wait()
            new = "a + b" if turn.task == "add.py" else "a * b"
            return use(call("edit_file", path=turn.task, old="a - b", new=new))
        return say("fixed")

    world.provider.script = script
    status = await world.run(access="workspace")
    assert "AssertionError" in world.provider.turns[1].results[0]
    assert status.answer.startswith("passed")
    assert (world.work / "mul.py").read_bytes() == b"def mul(a, b):\r\n    return a * b\r\n"
    assert (await world.receipt(status)).files_changed == ["add.py", "mul.py"]
    diffs = [event.diff for event in await world.events(status, events.ToolEnded) if event.diff]
    assert sorted("+    return a + b" in diff for diff in diffs) == [False, True]


async def test_an_agent_under_workspace_gains_nothing_from_outlay_itself(world, needs_sandbox):
    key, home = "sk-a-made-up-key", world.home
    world.configure(provider='api_key_env = "LOCAL_KEY"')
    config = home.config.read_text()
    (world.work / "link").symlink_to(home.config)
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{home.socket}')"
    world.provider.script = once(
        call("shell", command="outlay budget s_1 off"),
        call("shell", command=f'{sys.executable} -c "{connect}" && echo connected'),
        call("shell", command=f"cat {home.config}; echo 'budget = 1' >> {home.config}; env"),
        call("write_file", path=str(home.config), content=""),
        call("read_file", path="link"),
        call("edit_file", path="link", old="local/m", new="x"),
    )
    environment = world.environment | {"LOCAL_KEY": key, "COPY": f"Bearer {key}"}
    status = await world.run(access="workspace", tokens="100k", environment=environment)
    assert (status.budget.session.limits.tokens, home.config.read_text()) == (100_000, config)
    assert "OUTLAY_RUN=r_1" in status.answer
    assert not any(word in status.answer for word in (key, "connected\n", "base_url"))


async def test_an_approval_from_a_grandchild_survives_a_crash_and_is_answered_once(world):
    def script(turn):
        if turn.step:
            return say(turn.results[0])
        if turn.task == "2":
            return use(call("write_file", path="new.txt", content="hello\n"))
        return delegate(str(int(turn.task) + 1), tools=["write_file"])

    world.provider.script = script
    status = await world.run("0", access="ask")
    (approval,) = status.approvals
    assert (status.state, approval.summary) == ("paused", "Create new.txt")
    await world.restart()
    assert (await world.wait(status)).approvals == [approval]
    assert not (world.work / "new.txt").exists()
    assert (await answer(world, status, "allow")).state == "done"
    assert (world.work / "new.txt").read_text() == "hello\n"
    with pytest.raises(AlreadyAnswered, match="allow"):
        await answer(world, status, "deny")


async def test_always_covers_its_kind_for_the_session_and_deny_runs_nothing(world):
    world.provider.script = once(
        call("write_file", path="a", content="a"),
        call("write_file", path="b", content="b"),
        call("shell", command="touch c"),
    )
    status = await answer(world, await world.run(access="ask"), "always")
    assert "touch c" in status.approvals[0].summary
    status = await answer(world, status, "deny")
    assert [(world.work / name).exists() for name in "abc"] == [True, True, False]
    assert wording.DENIED in status.answer


async def test_with_nobody_attending_an_approval_is_denied_with_a_note(world):
    world.provider.script = once(call("write_file", path="a", content="a"))
    status = await world.run(access="ask", attended=False)
    assert status.notes == ["Denied, as nobody was there to approve it: Create a"]
    assert not (world.work / "a").exists()


async def test_narrower_access_on_a_follow_up_holds_though_the_tools_are_still_listed(world):
    status = await world.run(access="full")
    world.provider.script = once(call("shell", command="touch a"))
    status = await world.run("next", session=status.session)
    assert "no tool 'shell'" in status.answer
    assert not (world.work / "a").exists()


@pytest.mark.parametrize("end", ["stop", "shutdown"])
async def test_a_grandchild_process_that_ignores_sigterm_is_cleared(world, end, monkeypatch):
    monkeypatch.setattr("outlayd.daemon.COMMANDS_DRAIN_S", 0.1)
    name = f"stubborn-{world.root.name}"
    world.provider.script = once(call("shell", command=STUBBORN.format(name=name)))
    status = await world.begin(access="full")
    with trio.fail_after(30):
        while not running(name):
            await trio.sleep(0.01)
    if end == "stop":
        await world.call(commands.Stop(session=status.session))
        assert (await world.wait(status)).state == "stopped"
    else:
        with trio.fail_after(30):
            await world.shut_down()
    assert not running(name)


def running(name):
    def started_as(path):
        try:
            return path.read_bytes().split(b"\0")[0].decode()
        except OSError:
            return None

    return name in map(started_as, Path("/proc").glob("[0-9]*/cmdline"))


async def test_an_mcp_tool_needs_approval_and_keeps_its_variable_across_a_restart(world):
    server = Path(__file__).parents[1] / "tools/sample_mcp_server.py"
    table = f"[mcp.sample]\ncommand = '{sys.executable}'\nargs = ['{server}']"
    world.configure(tables=table + "\nenv = { GREETING = '${MINE}' }")
    world.provider.script = once(call("sample__repeat", text="ab", times=2))
    status = await world.run(access="ask", environment=world.environment | {"MINE": "tangerine"})
    assert status.approvals[0].summary == "Call sample__repeat"
    await world.shut_down()
    assert not any(b"tangerine" in path.read_bytes() for path in world.home.state.glob("*.db*"))
    await world.start(MINE="tangerine")
    assert (await answer(world, status, "allow")).answer.startswith("abab")


async def test_a_stopped_helper_that_wrote_a_file_is_not_said_to_have_not_run(world):
    async def script(turn):
        if turn.task == "go":
            return delegate("part", tools=["write_file"])
        if turn.task == "part" and turn.step == 0:
            return use(call("write_file", path="new.txt", content="x"))
        if turn.task == "part":
            await trio.sleep_forever()
        return say("done")

    world.provider.script = script
    status = await world.begin(access="full")
    await world.provider.until(lambda: len(world.provider.turns) == 3)
    await world.call(commands.Stop(session=status.session))
    await world.run("again", session=status.session, access="full")
    assert (world.work / "new.txt").exists()
    (told,) = world.provider.turns[-1].request.messages[2].results
    assert told.text.startswith("[Incomplete") and "Created new.txt" in told.text


async def test_an_approval_whose_call_fails_after_a_restart_is_withdrawn(world):
    async def script(turn):
        steps = [
            use(call("read_file", path="a.txt")),
            use(call("edit_file", path="a.txt", old="one", new="two")),
        ]
        if turn.step < 2:
            return steps[turn.step]
        await trio.sleep_forever()
        return None

    (world.work / "a.txt").write_text("one\n")
    world.provider.script = script
    status = await world.run(access="ask")
    assert len(status.approvals) == 1
    await world.shut_down()
    (world.work / "a.txt").write_text("the person edited it\n")
    await world.start()
    with trio.fail_after(5):
        await world.provider.until(lambda: len(world.provider.turns) == 3)
    assert (await world.status(status)).approvals == []
