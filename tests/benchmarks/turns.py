"""The daemon's CPU for a turn in each wire format, and for a script's steps."""

import os
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from outlay_protocol import commands
from tests.benchmarks.rig import elapsed_ms, report, rig, simulated_provider
from tests.providers import wire

ROUNDS = 5
WORK = {"tree of 73": ("8 8 5", 402), "30 turns": ("29", 30), "300 turns": ("299", 300)}
STEPS = 1000


def per_turn(benches, prompt, turns):
    """The formats take turns, as a shared machine's speed drifts."""
    rounds = [[one.cpu_ms(partial(one.run, prompt)) for one in benches] for _ in range(ROUNDS)]
    return [statistics.median(runs) / turns for runs in zip(*rounds, strict=True)]


def formats(url):
    with ExitStack() as stack:
        benches = [stack.enter_context(rig(url, api=api)) for api in wire.APIS]
        for bench in benches:
            bench.warm_up()
        rows = [[name, *per_turn(benches, *work)] for name, work in WORK.items()]
    report("Daemon CPU a turn, ms", [["", *wire.APIS], *rows])


def scripts(url):
    source = f"for n in range({STEPS}):\n    await ctx.delegate('0')"
    with rig(url, "parallel = 1") as bench:
        bench.run("", script="await rlm('0')")
        by_model = bench.cpu_ms(lambda: bench.run(f"{STEPS} 0"))
        before = sandbox_cpu_ms(bench)
        by_script = bench.cpu_ms(lambda: bench.run("", script=source))
        sandbox = sandbox_cpu_ms(bench) - before
        parked = bench.begin("", script=f"{source}\nawait rlm('0')", children=STEPS)
        assert bench.call(commands.Wait(session=parked.session)).pause
        bench.kill()
        bench.call(commands.GetDaemonStatus())
        replay = elapsed_ms(lambda: bench.call(commands.Wait(session=parked.session)))
    rows = [
        ["a helper started by a model, daemon CPU", by_model / STEPS],
        ["a helper started by a script, daemon CPU", by_script / STEPS],
        ["and the script's own process", sandbox / STEPS],
        [f"replaying {STEPS:,} steps after a kill", replay],
    ]
    report("Scripts, ms", rows)


def sandbox_cpu_ms(bench):
    """Of the daemon's children that have ended."""
    fields = Path(f"/proc/{bench.status.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) * 1000 / os.sysconf("SC_CLK_TCK")


def main():
    with simulated_provider() as url:
        formats(url)
        scripts(url)


if __name__ == "__main__":
    main()
