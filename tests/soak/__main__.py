"""`make soak`: `python -m tests.soak [KILLS [SEED]]`. The provider is simulated."""

import os
import sys
import tempfile
from pathlib import Path

import trio

from outlay_protocol import commands
from tests.benchmarks.rig import report, rig, simulated_provider
from tests.providers.support import refusing_address
from tests.soak import storm
from tests.support.provider import Provider
from tests.support.world import World

SESSIONS = 10_000
GROWTH_MIB_MAX = 5  # garbage comes and goes between collections


async def weather(upsets, times, seed):
    with tempfile.TemporaryDirectory(prefix="outlay-") as folder, refusing_address() as nowhere:
        async with trio.open_nursery() as nursery:
            provider = await Provider().start(nursery)
            world = World(Path(folder).resolve(), provider, nursery, nowhere)
            try:
                tally = await upsets(world, times, seed)
            finally:
                with trio.CancelScope(shield=True):
                    await world.outlay("daemon", "stop")
            nursery.cancel_scope.cancel()
    report(f"{times} {upsets.__name__}, seed {seed}: no fault", sorted(tally.items()))


def churn():
    rows = []
    with simulated_provider() as url, rig(url) as bench:
        for number in range(1, SESSIONS + 1):
            with bench.new_client() as client:
                start = commands.StartRun(prompt="1 1", directory=str(bench.world.work))
                session = client.call(start).session
                with client.follow(commands.Attach(session=session, after=0)):
                    assert client.call(commands.Wait(session=session)).state == "done"
            if number % (SESSIONS // 5) == 0:
                files = len(os.listdir(f"/proc/{bench.status.pid}/fd"))
                rows.append([number, bench.memory_mib, files])
    report("Churn", [["sessions", "MiB", "open files"], *rows])
    assert rows[-1][1] - rows[0][1] < GROWTH_MIB_MAX
    assert rows[-1][2] <= rows[0][2] + 4  # connections may be about to close


if __name__ == "__main__":
    kills, seed = (*map(int, sys.argv[1:]), *(500, 1)[len(sys.argv) - 1 :])
    trio.run(weather, storm.kills, kills, seed)
    trio.run(weather, storm.restarts, kills // 10, seed)
    churn()
