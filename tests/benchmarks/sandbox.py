"""What a sandboxed `true` takes, beside release 0.2.0, in projects of three sizes."""

import os
import statistics
import subprocess
import time
from contextlib import ExitStack

from outlay_protocol import commands
from tests.benchmarks.rig import elapsed_ms, report, rig, simulated_provider
from tests.upgrade import release

COMMANDS = 20
ROUNDS = 7
PROJECTS = {
    "300 files": (0, 0),
    "5,000 in 500 folders": (5000, 500),
    "50,000 in 5,000": (50_000, 5000),
}


def make_project(top, files, folders):
    for number in range(files):
        folder = top / f"package_{number % folders // 50}/part_{number % folders}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").touch()
    (top / ".env").write_text("API_TOKEN=made-up-0123456789\n")
    (top / ".envrc").write_text("dotenv\n")
    subprocess.run(["git", "init", "-q"], cwd=top, check=True)


def run_commands_ms(made, top, count):
    """A prompt in a new session. The PATH is this machine's, with its toolchains."""
    script = f"for _ in range({count}):\n    await ctx.call('shell', command='true')"
    variables = {name: os.environ[name] for name in ("PATH", "HOME")}
    start = commands.StartRun(
        prompt="", script=script, directory=str(top), access="workspace", environment=variables
    )
    return elapsed_ms(lambda: made.wait(made.call(start)))


def main():
    with ExitStack() as stack:
        url = stack.enter_context(simulated_provider())
        old, new = (stack.enter_context(rig(url)) for _ in range(2))
        starting = [release.install("499b167") / "outlay", "daemon", "start"]
        subprocess.run(starting, env=old.world.environment, check=True, capture_output=True)
        rows = [["Project", "0.2.0", "Now", "Times", "A prompt of one: 0.2.0", "Now", "First ever"]]
        for name, size in PROJECTS.items():
            top = new.world.work if not size[0] else new.world.root / str(size[0])
            top.mkdir(exist_ok=True)
            make_project(top, *size)
            time.sleep(2)  # a folder that has only just changed is listed again each time
            run_commands_ms(old, top, 1)
            first = run_commands_ms(new, top, 1)
            one, each = {old: [], new: []}, {old: [], new: []}
            for made in (old, new) * ROUNDS:
                one[made].append(run_commands_ms(made, top, 1))
                many = run_commands_ms(made, top, 1 + COMMANDS)
                each[made].append((many - one[made][-1]) / COMMANDS)
            before, now = map(statistics.median, each.values())
            rows.append(
                [name, before, now, now / before, *map(statistics.median, one.values()), first]
            )
        report("A sandboxed `true`, ms", rows)


if __name__ == "__main__":
    main()
