"""Each command through the command line and both library clients, on small and large sessions."""

import statistics
import subprocess
import sys
import time

import trio

from outlay import AsyncClient
from outlay_protocol import commands
from tests.benchmarks.rig import median_ms, report, rig, simulated_provider
from tests.support.world import OUTLAY

ROUNDS = 15
SESSIONS = {"small": "2 1", "2,000 runs": "40 50 2", "300 turns": "299"}
BARE = "import argparse, msgspec, socket; argparse.ArgumentParser().parse_args()"


def cases(session, directory):
    """Each as the command line has it, and as the library does."""
    named = {"session": session}
    return {
        "status": (["status", session], commands.GetStatus(**named)),
        "wait": (["wait", session], commands.Wait(**named)),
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


def process_ms(bench, command, rounds=ROUNDS):
    options = {"cwd": bench.world.work, "env": bench.world.environment, "input": b""}
    return median_ms(
        lambda: subprocess.run(command, capture_output=True, check=True, **options), rounds
    )


def blocking_ms(bench, command):
    def call():
        result = bench.call(command)
        if isinstance(command, commands.StartRun):
            bench.call(commands.Wait(session=result.session))

    return median_ms(call, ROUNDS)


async def async_ms(bench, command):
    times = []
    async with AsyncClient(bench.home, environment=bench.world.environment) as client:
        for _ in range(ROUNDS):
            started = time.perf_counter()
            result = await client.call(command)
            if isinstance(command, commands.StartRun):
                await client.call(commands.Wait(session=result.session))
            times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def beside_a_bare_process(url):
    """In turns, as a shared machine's speed drifts."""
    with rig(url) as bench:
        bench.run("2 1")
        both = [OUTLAY, "status"], [sys.executable, "-c", BARE]
        rounds = [[process_ms(bench, command, 1) for command in both] for _ in range(60)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    report("Whole process, median ms", [["outlay status", BARE], [*medians]])


def main():
    with simulated_provider() as url:
        beside_a_bare_process(url)
        for size, prompt in SESSIONS.items():
            with rig(url, "parallel = 64") as bench:
                session = bench.run(prompt).session
                rows = [["", "command line", "blocking", "async"]]
                for name, (words, command) in cases(session, str(bench.world.work)).items():
                    times = process_ms(bench, [OUTLAY, *words]), blocking_ms(bench, command)
                    rows.append([name, *times, trio.run(async_ms, bench, command)])
            report(f"Commands on a session: {size}, median ms", rows)


if __name__ == "__main__":
    main()
