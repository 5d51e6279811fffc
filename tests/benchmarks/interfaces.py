"""Each command through the command line and both library clients, on small and large sessions."""

import statistics
import subprocess
import sys
import time
from functools import partial

import trio

from outlay import AsyncClient
from outlay_protocol import commands
from tests.benchmarks.rig import elapsed_ms, report, rig, simulated_provider
from tests.support.world import OUTLAY

ROUNDS = 15
SET_UP_ROUNDS = 3
SESSIONS = {"small": "2 1", "2,000 runs": "40 50 2", "300 turns": "299"}
BARE = "import argparse, msgspec, socket; argparse.ArgumentParser().parse_args()"


def cases(session, directory):
    """Each as the command line has it, and as the library does."""
    named = {"session": session}
    return {
        "status": (["status", session], commands.GetStatus(**named)),
        "wait": (["wait", session], commands.Wait(**named)),
        "attach": (["attach", session], commands.Attach(**named, live=False)),
        "global budget": (["budget", "--global", "off"], commands.SetDefaultBudget(tokens="off")),
        "budget": (["budget", session], commands.GetTokenBudgetStatus(**named)),
        "set budget": (["budget", session, "off"], commands.SetTokenBudget(**named, tokens="off")),
        "receipt": (["receipt", session], commands.GetReceipt(**named)),
        "export": (["export", session], commands.ExportSession(**named)),
        "fork": (["fork", session], commands.Fork(**named)),
        "stop": (["stop", session], commands.Stop(**named)),
        "run --session": (
            ["run", "0", "--session", session],
            commands.StartRun(prompt="0", **named),
        ),
        "run": (["run", "0"], commands.StartRun(prompt="0", directory=directory)),
        "sessions": (["sessions"], commands.ListSessions(directory=directory)),
        "inbox": (["inbox"], commands.GetInbox()),
        "schedule list": (["schedule", "list"], commands.ListSchedules()),
        "models": (["models"], commands.ListModels()),
        "daemon status": (["daemon", "status"], commands.GetDaemonStatus()),
    }


def cases_with_set_up(bench, session, prompt):
    """Each makes what one round uses up, and then gives the command as `cases` does."""
    directory = str(bench.world.work)

    def waiting(prompt, **options):
        fork = bench.call(commands.Fork(session=session)).session
        bench.call(commands.StartRun(prompt=prompt, session=fork, **options))
        return bench.call(commands.Wait(session=fork))

    def resume():
        status = waiting("2 0", children=1)
        command = commands.ResumePause(pause=status.pause.id, choice="stop")
        return ["resume", status.session, "--stop"], command

    def approve():
        script = "await ctx.call('write_file', path='new.txt', content='')"
        asked = waiting("", script=script, access="ask").approvals[0].id
        return ["approve", asked, "--deny"], commands.AnswerApproval(approval=asked, choice="deny")

    def message():
        paused = waiting("2 0", children=1).session
        return ["message", paused, "Hi"], commands.SendMessage(session=paused, text="Hi")

    def handoff():
        return ["handoff", session], commands.Handoff(session=session)

    def delete():
        doomed = bench.run(prompt).session
        return ["delete", doomed], commands.DeleteSession(session=doomed)

    def add():
        command = commands.AddSchedule(cron="@yearly", prompt="0", directory=directory)
        return ["schedule", "add", "@yearly", "0"], command

    def on_a_schedule(word, kind):
        name = bench.call(add()[1]).id
        return ["schedule", word, name], kind(schedule=name)

    return {
        **{make.__name__: make for make in (resume, approve, message, handoff, delete)},
        "schedule add": add,
        "schedule run": partial(on_a_schedule, "run", commands.RunSchedule),
        "schedule remove": partial(on_a_schedule, "remove", commands.RemoveSchedule),
    }


def process_ms(bench, command):
    options = {"cwd": bench.world.work, "env": bench.world.environment, "input": b""}
    return elapsed_ms(lambda: subprocess.run(command, capture_output=True, check=True, **options))


async def library_ms(call, command):
    started = time.perf_counter()
    result = await call(command)
    if isinstance(command, commands.StartRun | commands.Handoff):
        await call(commands.Wait(session=result.session))
    return (time.perf_counter() - started) * 1000


async def three_ways(bench, make, rounds):
    async def blocking(command):
        return bench.call(command)

    async with AsyncClient(bench.home, environment=bench.world.environment) as client:
        await client.call(commands.GetDaemonStatus())
        times = [
            [
                process_ms(bench, [OUTLAY, *make()[0]]),
                await library_ms(blocking, make()[1]),
                await library_ms(client.call, make()[1]),
            ]
            for _ in range(rounds)
        ]
    return map(statistics.median, zip(*times, strict=True))


def beside_a_bare_process(url):
    """In turns, as a shared machine's speed drifts."""
    with rig(url) as bench:
        bench.run("2 1")
        both = [OUTLAY, "status"], [sys.executable, "-c", BARE]
        rounds = [[process_ms(bench, command) for command in both] for _ in range(60)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    report("Whole process, median ms", [["outlay status", BARE], [*medians]])


def main():
    with simulated_provider() as url:
        beside_a_bare_process(url)
        for size, prompt in SESSIONS.items():
            with rig(url, "parallel = 64") as bench:
                session = bench.run(prompt).session
                rows = [["", "command line", "blocking", "async"]]
                for name, case in cases(session, str(bench.world.work)).items():
                    rows.append([name, *trio.run(three_ways, bench, partial(tuple, case), ROUNDS)])
                for name, make in cases_with_set_up(bench, session, prompt).items():
                    rows.append([name, *trio.run(three_ways, bench, make, SET_UP_ROUNDS)])
            report(f"Commands on a session: {size}, median ms", rows)


if __name__ == "__main__":
    main()
