"""Scripts, through the daemon."""

import json
from pathlib import Path

import pytest
import trio

from outlay_protocol import commands, events
from outlayd.agent import wording
from outlayd.scripts import interpreter
from tests.providers import wire
from tests.support.provider import call, say, use

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
THIRTY = """
found = []
try:
    for item in range(30):
        found.append(await ctx.delegate(f"item {item}"))
except BudgetExhausted:
    found.append("and no more")
found
"""


@pytest.fixture
async def world(world):
    world.provider.script = lambda turn: say(f"re {turn.task}")
    return world


async def run(world, script, prompt="", **options):
    return await world.run(prompt, script=script, **options)


def sandboxes():
    """This process's children that are script interpreters."""
    pids = " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children"))
    return [pid for pid in pids.split() if "monty" in Path(f"/proc/{pid}/comm").read_text()]


async def test_the_last_expression_is_the_result_and_the_script_costs_nothing(world):
    status = await run(world, "a = await rlm(ctx.input)\nprint('got', a)\n{'a': a}", "hello")
    assert json.loads(status.answer) == {"a": "re hello"}
    assert [run.tokens > 0 for run in status.runs] == [False, True]
    assert status.budget.tree.used.depth == 1
    assert [one.text for one in await world.events(status, events.ScriptLogged)] == ["got re hello"]
    await world.audit(status)


async def test_a_script_parks_at_the_eleventh_helper_and_makes_exactly_thirty(world):
    status = await run(world, THIRTY)
    assert (status.pause.exhausted, status.pause.remains) == (["children"], ["item 10"])
    with trio.fail_after(30):
        while sandboxes():
            await trio.sleep(0.02)
    await world.restart()
    assert (await world.wait(status)).pause.id == status.pause.id
    status = await world.resume(status, more="20")
    assert json.loads(status.answer) == [f"re item {item}" for item in range(30)]
    assert world.provider.tasks() == [f"item {item}" for item in range(30)]
    await world.audit(status)


@pytest.mark.parametrize("policy", ["finish", "fail"])
async def test_a_script_catches_budget_exhausted_and_returns_what_it_has(world, policy):
    status = await run(world, THIRTY, on_exhausted=policy)
    assert json.loads(status.answer)[9:] == ["re item 9", "and no more"]
    assert (status.state, status.scaled_down) == ("done", True)


async def test_money_running_out_inside_a_helper_is_catchable_too(world):
    world.provider.script = lambda turn: use(call("read_file", path=f"f{turn.step % 40}.txt"))
    status = await run(world, THIRTY, tokens="40k", on_exhausted="finish")
    assert json.loads(status.answer) == ["and no more"]
    await world.audit(status)


async def test_an_uncaught_budget_exhausted_follows_the_policy(world):
    source = "await ctx.parallel([ctx.delegate(str(n)) for n in range(12)])"
    finished = await run(world, source, on_exhausted="finish")
    assert (finished.state, finished.scaled_down, "re 9" in finished.answer) == ("done", True, True)
    failed = await run(world, source, on_exhausted="fail")
    assert (failed.error_code, "line 1: BudgetExhausted" in failed.error) == ("budget", True)


async def test_parallel_keeps_the_order_bounds_the_width_and_can_return_errors(world):
    widest = 0

    async def script(turn):
        nonlocal widest
        widest = max(widest, world.provider.in_flight)
        await trio.sleep(0.03 if turn.task == "0" else 0)
        if turn.task == "3":
            return await turn.exchange.respond(400, {"error": {"message": "no"}})
        return say(turn.task)

    world.provider.script = script
    source = """
results = await ctx.parallel([rlm(str(n)) for n in range(5)], limit=2, return_exceptions=True)
pair = await ctx.parallel(rlm("a"), rlm("b"))
[isinstance(one, RuntimeError) or one for one in results + pair + await ctx.parallel([])]
"""
    assert json.loads((await run(world, source)).answer) == ["0", "1", "2", True, "4", "a", "b"]
    assert widest == 2


async def test_a_replay_repeats_no_side_effect_and_sees_the_same_clock_and_order(world):
    async def script(turn):
        if turn.task == "last" and len(world.provider.turns) == 3:
            await trio.sleep_forever()
        await trio.sleep(0.05 if turn.task == "slow" else 0)
        return say(turn.task)

    world.provider.script = script
    source = """
order = []
async def one(name):
    order.append(await ctx.delegate(name))
await ctx.parallel(one("slow"), one("fast"))
await ctx.call("shell", command=f"echo {ctx.now()} {order} >> log")
ctx.log("once")
await ctx.delegate("last")
order
"""
    status = await world.begin("", script=source, access="full")
    await world.provider.until(lambda: len(world.provider.turns) == 3)
    await world.restart()
    status = await world.wait(status)
    assert (json.loads(status.answer), len(status.runs)) == (["fast", "slow"], 4)
    assert (world.work / "log").read_text().count("\n") == 1
    assert len(await world.events(status, events.ScriptLogged)) == 1


async def test_a_command_that_a_crash_interrupts_is_an_error_and_is_not_repeated(world):
    source = """
try:
    await ctx.call("shell", command="echo x >> log; sleep 60")
except RuntimeError as error:
    told = str(error)
told
"""
    status = await world.begin("", script=source, access="full")
    with trio.fail_after(30):
        while not (world.work / "log").exists():
            await trio.sleep(0.01)
    await world.restart()
    assert (await world.wait(status)).answer == wording.OUTCOME_UNKNOWN
    assert (world.work / "log").read_text() in ("x\n", "")


async def test_a_scripts_calls_are_under_the_runs_access(world):
    source = "await ctx.call('write_file', path='new', content='x')"
    assert "no tool 'write_file'" in (await run(world, source)).error
    status = await run(world, source, access="ask")
    await world.restart()
    await world.call(commands.AnswerApproval(approval=status.approvals[0].id, choice="allow"))
    assert (await world.wait(status)).state == "done"
    assert (world.work / "new").read_text() == "x"


async def test_a_sleep_outlasts_a_restart(wall_clock, world):
    status = await world.begin("", script="t = ctx.now()\nawait ctx.sleep(3600)\nctx.now() - t")
    await world.until(status, lambda now: now.runs[0].waiting_for == "sleep")
    await world.shut_down()
    await wall_clock.set(wall_clock.now() + 3000)
    await world.start()
    await world.until(status, lambda now: now.runs[0].waiting_for == "sleep")
    await wall_clock.set(wall_clock.now() + 600)
    assert (await world.wait(status)).answer == "3600"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x = 1\ny = (", "line 2: SyntaxError"),
        ("x = 1\n\n1 / 0", "line 3: ZeroDivisionError"),
        ("\nopen('f0.txt').read()", "line 2: PermissionError"),
        ("try:\n    1 / 0\nexcept KeyError:\n    pass", "`try` of lines 1 to 4: ZeroDivision"),
        ("raise OSError('NotADirectoryError')", "OSError: NotADirectoryError"),
        ("import socket", "line 1: ModuleNotFoundError"),
        ("import time\ntime.time()", "line 2: RuntimeError"),
        ("import random\nrandom.random()", "line 2: RuntimeError"),
        ("import os\nos.environ", "line 2: RuntimeError"),
        ("await ctx.delegate('x', budget=5)", "unknown field `budget`"),
        ("await ctx.delegate(ctx)", "TypeError"),
        ("await ctx.call('read_file', path='../home/config.toml')", "RuntimeError"),
        ("ctx.delegate('x')", "is an `await` missing?"),
        ("_host(1)", "TypeError"),
        ("while True:\n    pass", "TimeoutError"),
        ("x = []\nwhile True:\n    x.append('a' * 10**7)", "MemoryError"),
        ("while True:\n    print('again')", "at most 200 calls"),
    ],
)
async def test_a_fault_ends_that_script_only_and_names_its_line(world, monkeypatch, source, error):
    monkeypatch.setattr(interpreter, "CPU_S", 0.2 if error == "TimeoutError" else 30)
    monkeypatch.setattr(interpreter, "CALLS_MAX", 200)
    status = await run(world, source)
    assert (status.state, status.error_code) == ("failed", "script")
    assert error in status.error
    assert (await run(world, "1 + 1")).answer == "2"


async def test_stop_ends_an_endless_loop_and_its_process(world):
    status = await world.begin("", script="while True:\n    pass")
    with trio.fail_after(10):
        while not sandboxes():
            await trio.sleep(0.01)
        await world.call(commands.Stop(session=status.session))
        assert (await world.wait(status)).state == "stopped"
    assert sandboxes() == []


async def test_no_helper_outlives_its_script(world):
    async def script(turn):
        if turn.task == "slow":
            await trio.sleep_forever()
        if turn.task == "go" and not turn.step:
            source = "import asyncio\nasyncio.create_task(rlm('slow'))\nawait rlm('fast')"
            return use(call("run_script", source=source))
        return say(turn.results[0] if turn.step else "quick")

    world.provider.script = script
    status = await world.run()
    assert status.answer.startswith("quick")
    assert {run.title: run.state for run in status.runs[1:]} == {"slow": "stopped", "fast": "done"}
    await world.audit(status)


async def test_a_hundred_scripts_at_once_some_under_helpers_all_end(world):
    def script(turn):
        if turn.task == "nested" and not turn.step:
            return use(call("run_script", source="await ctx.parallel(rlm('a'), rlm('b'))"))
        return say(turn.results[0].partition("\n")[0] if turn.step else turn.task)

    world.provider.script = script
    sources = ["await rlm('nested', tools=['run_script'])", "await rlm('plain')"] * 50
    started = [await world.begin("", script=source) for source in sources]
    assert [(await world.wait(status)).answer for status in started] == ['["a","b"]', "plain"] * 50


async def test_a_prompt_can_follow_a_script_in_its_session(world):
    status = await run(world, "'forty-two'")
    await world.run("and?", session=status.session)
    assert b"forty-two" in world.provider.turns[0].exchange.body
    assert world.provider.rejected == []


@pytest.mark.parametrize("limit", ["tokens", "helper_tokens"])
async def test_the_review_example_chunks_thirty_files_to_fit_its_budget(world, limit):
    source = (EXAMPLES / "review_files.py").read_text()
    status = await run(world, source, "f[123]?.txt", **{limit: "200k"})
    briefs = world.provider.tasks()
    assert (status.state, status.scaled_down, len(briefs)) == ("done", False, 3)
    assert all(" ".join(briefs).count(f"f{number}.txt") == 1 for number in range(10, 40))


async def test_the_triage_example_returns_what_it_rated(world):
    for name in ("2024", "a.py", "b.py", "c.py", "e.py", "f.py"):
        (world.work / name).write_text("# TODO\n")
    world.provider.script = lambda turn: say('{"urgent": false, "why": "small"}')
    source = (EXAMPLES / "triage_todos.py").read_text()
    result = json.loads((await run(world, source, preset="quick", on_exhausted="finish")).answer)
    assert (result["rated"]["a.py"]["urgent"], result["unrated"]) == (False, ["e.py", "f.py"])


async def test_the_time_limit_stops_a_scripts_commands(world):
    script = "while True:\n    await ctx.call('shell', command='sleep 0.02')"
    ends = [
        await world.run(script=script, access="full", time="0.1s", on_exhausted=policy)
        for policy in ("fail", "finish", "pause")
    ]
    assert [status.state for status in ends] == ["failed", "done", "paused"]
    assert (await world.resume(ends[2], "finish")).scaled_down


async def test_a_clean_restart_gives_no_working_time_back(wall_clock, world):
    command = "until [ -e go ]; do sleep 0.01; done"
    script = f"await ctx.call('shell', command='{command}')\nawait ctx.sleep(1000)"
    status = await world.begin(script=script, access="full")
    await world.until(status, lambda now: "until" in (now.runs[0].detail or ""))
    await wall_clock.set(wall_clock.now())
    (world.work / "go").touch()
    before = await world.until(status, lambda now: now.runs[0].waiting_for == "sleep")
    await world.shut_down()
    await world.start()
    after = await world.status(status)
    assert after.budget.tree.used.seconds >= before.budget.tree.used.seconds >= 30


@pytest.mark.parametrize("api", [wire.CHAT, "anthropic"])
async def test_a_prompt_can_follow_two_scripts_in_its_session(world, api):
    world.configure(api=api)
    status = await world.run(script="1")
    await world.run(script="2", session=status.session)
    status = await world.run("and now?", session=status.session)
    assert (world.provider.rejected, status.state) == ([], "done")


async def test_a_scripts_result_that_cannot_be_shown_is_a_tool_error(world):
    world.provider.script = lambda turn: (
        say("went on") if turn.step else use(call("run_script", source="2 ** 20000"))
    )
    assert (await world.run()).answer == "went on"


async def test_a_script_gets_whole_results_with_no_remarks_or_else_an_error(world):
    big = "".join(f"line {number}\n" for number in range(20_000))
    (world.work / "big").write_text(big)
    (world.work / "huge").write_text(big * 40)
    (world.work / "empty").touch()
    for number in range(1100):
        (world.work / f"{number}.py").touch()
    source = """
text = await ctx.call("read_file", path="big")
await ctx.call("write_file", path="big", content=text.replace("line 1\\n", "LINE 1\\n"))
calls = [
    ctx.call("read_file", path="empty"),
    ctx.call("list_files", pattern="*.none"),
    ctx.call("list_files", pattern="*.py"),
    ctx.call("search", pattern="(?i)line", path="big"),
    ctx.call("shell", command="cat big"),
    ctx.call("read_file", path="huge"),
    ctx.call("shell", command="cat huge"),
]
results = await ctx.parallel(calls, return_exceptions=True)
[len(one.splitlines()) if isinstance(one, str) else "too large" in str(one) for one in results]
"""
    status = await run(world, source, access="full")
    assert json.loads(status.answer) == [0, 0, 1100, 20_001, 20_000, True, True]
    assert (world.work / "big").read_text() == big.replace("line 1\n", "LINE 1\n")


async def test_a_script_sees_the_tokens_used_under_a_limit_in_dollars(world):
    source = "await rlm('x')\n[ctx.budget()[part]['tokens'] for part in ('limits', 'used')]"
    status = await world.run("", script=source, usd=1)
    assert json.loads(status.answer) == [None, world.provider.tokens]


async def test_a_persons_script_answers_what_it_returned_with_no_mask(world):
    (world.work / ".env").write_text("DB_PASSWORD=staging2024\n")
    status = await world.run("deploy staging2024", script="ctx.input")
    assert status.answer == "deploy staging2024"


async def test_a_script_with_bad_arguments_is_said_to_have_failed(world):
    world.provider.script = lambda turn: (
        say(turn.results[0]) if turn.step else use(call("run_script"))
    )
    assert (await world.run()).answer.startswith("The script failed: Not run: bad arguments")


async def test_delegate_is_no_tool_for_ctx_call(world):
    status = await world.run("", script="await ctx.call('delegate', brief='x')")
    assert "no tool 'delegate'" in status.error
    started = await world.events(status, events.ToolStarted)
    assert [event.tool for event in started] == ["run_script", "delegate"]
