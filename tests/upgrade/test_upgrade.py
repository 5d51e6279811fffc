"""Work that release 0.2.0 began is finished by this code. Every client here is today's."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
import trio

from outlay_protocol import commands
from tests.support.provider import call, delegate, say, use
from tests.upgrade import release

RELEASE = "499b167"
STEPS = 12
# A helper that asks for a command waits for its approval, and so keeps the script waiting.
SCRIPT = """
first = await ctx.delegate("quick first")
await ctx.call("write_file", path="log", content=first)
rest = await ctx.parallel([
    ctx.delegate("asker", tools=["shell"], token_budget=100_000),
    ctx.delegate("quick second"),
])
" | ".join([first, *rest])
"""


def play(turn):
    """Each task is one conversation, so a task and a step name one model call."""
    match turn.task.split()[0], turn.step:
        case "tree", 0:
            return use(
                call("delegate", brief="quick helper"),
                call("delegate", brief="lead", token_budget=400_000),
                call("delegate", brief="reader with a grant", token_budget=200_000),
                call("delegate", brief="reader without one"),
            )
        case "lead", 0:
            return delegate("reader below the lead", token_budget=150_000)
        case "finished", 0:
            return delegate("quick of the finished")
        case "reader", step if step < STEPS:
            return use(call("read_file", path=f"f{step}.txt"))
        case "asker", 0:
            return use(call("shell", command="echo asked >> asked"))
    return say(f"{turn.task} is done")


@pytest.fixture(scope="module")
def old_programs():
    return release.install(RELEASE)


async def outlay(world, *arguments):
    done = await world.outlay(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def interpreter_of_daemon(world):
    pid = (await world.call(commands.GetDaemonStatus())).pid
    listed = await trio.run_process(["ps", "-ww", "-o", "args=", str(pid)], capture_stdout=True)
    return Path(listed.stdout.decode().partition("/bin/python")[0], "bin/python")


def live_helpers(status):
    return {run.title: run.grant for run in status.runs[1:] if run.state == "waiting"}


async def leave_a_paused_tree(world):
    """Grants are in tokens, so the dollars run out with every reader in mid-task."""
    status = await world.run("tree", usd="0.20", helper_tokens="1m")
    assert status.pause.exhausted == ["usd"]
    assert live_helpers(status) == {
        "lead": 400_000,
        "reader below the lead": 150_000,
        "reader with a grant": 200_000,
        "reader without one": None,
    }
    return status


async def leave_a_waiting_script(world):
    status = await world.run("", script=SCRIPT, tokens="500k", access="ask")
    (write,) = status.approvals
    await world.call(commands.AnswerApproval(approval=write.id, choice="allow"))
    await world.until(status, lambda now: len(now.runs) == 4 and now.state == "paused")
    status = await world.wait(status)
    assert live_helpers(status) == {"asker": 100_000}
    return status


async def visible(world, status):
    """What a client can read of a session, but for what moves with the clock."""
    status = await world.wait(status)
    accounts = (status.budget.session, status.budget.helpers, status.budget.tree)
    return {
        "outcome": (status.run, status.state, status.answer, status.notes),
        "runs": status.runs,
        "accounts": [
            (one.limits, one.used.tokens, one.used.usd, one.estimated, one.held, one.set_aside)
            for one in accounts
        ],
        "pause": status.pause and (status.pause.id, status.pause.limits, status.pause.expires_at),
        "approvals": status.approvals,
        "receipt": await world.receipt(status),
        "export": await world.call(commands.ExportSession(session=status.session)),
    }


def identities(status):
    return [(run.id, run.parent, run.title, run.grant) for run in status.runs]


async def finish(world, before):
    status = await world.wait(before)
    assert (status.state, status.scaled_down, status.notes) == ("done", False, [])
    assert identities(status) == identities(before)
    assert {run.state for run in status.runs} == {"done"}
    return status


async def test_work_begun_by_the_release_is_finished_after_a_restart(old_programs, cold):
    world = cold
    provider = world.provider
    provider.script = play
    await trio.run_process([old_programs / "outlay", "daemon", "start"], env=world.environment)
    assert (await interpreter_of_daemon(world)).parent == old_programs

    answered = await outlay(world, "run", "finished", "--budget", "100k")
    finished = await world.call(commands.GetStatus(session=answered["session"]))
    tree = await leave_a_paused_tree(world)
    script = await leave_a_waiting_script(world)
    # It is due only on a leap day's first minute, so it fires when the test says.
    schedule = await outlay(world, "schedule", "add", "0 0 29 2 *", "nightly", "--budget", "90k")
    sessions = (finished, tree, script)
    before = [await visible(world, status) for status in sessions]
    events_before = [await world.events(status) for status in sessions]
    schedules_before = await world.call(commands.ListSchedules())
    calls_before = len(provider.turns)

    await outlay(world, "daemon", "restart")
    assert (await interpreter_of_daemon(world)).parent == Path(sys.executable).parent
    assert [await visible(world, status) for status in sessions] == before
    for status, heard in zip(sessions, events_before, strict=True):
        assert (await world.events(status))[: len(heard)] == heard
    assert await world.call(commands.ListSchedules()) == schedules_before
    assert len(provider.turns) == calls_before

    follow_up = await world.run("follow-up", session=finished.session)
    assert follow_up.answer == "follow-up is done"
    assert provider.turns[-1].request.messages[-2].text == finished.answer == "finished is done"

    await outlay(world, "resume", tree.session, "--pause", tree.pause.id, "--more", "2usd")
    tree = await finish(world, tree)
    assert (tree.answer, tree.budget.session.limits.usd) == ("tree is done", "2.2")

    (world.work / "log").write_text("not written again")
    await outlay(world, "approve", script.approvals[0].id)
    script = await finish(world, script)
    assert script.answer == "quick first is done | asker is done | quick second is done"
    assert (world.work / "log").read_text() == "not written again"
    assert (world.work / "asked").read_text() == "asked\n"

    firing = await world.wait(await world.call(commands.RunSchedule(schedule=schedule["id"])))
    assert (firing.session, firing.answer) == ("s_4", "nightly is done")
    assert firing.budget.session.limits.tokens == 90_000

    made = Counter((turn.task, turn.step) for turn in provider.turns)
    assert set(made.values()) == {1}
    for status in (finished, tree, script, firing):
        receipt = await world.receipt(status)
        tasks = {run.title for run in receipt.runs}
        billed = sum(turn.billed for turn in provider.turns if turn.task in tasks)
        account = (await world.status(status)).budget.session
        assert receipt.total.tokens == account.used.tokens == billed
        assert account.estimated.tokens == account.held.tokens == account.set_aside.tokens == 0
    assert provider.rejected == []
    assert '"exception"' not in world.home.log.read_text()
