"""Many live agents, many stored runs, and a kill under load."""

import multiprocessing
import os
import signal
import statistics
import time

from outlay_protocol import commands
from tests.benchmarks.rig import elapsed_ms, median_ms, report, rig, simulated_provider, until

TREES, HELPERS, TURNS, CLIENTS = 100, 49, 5, 20


def listen(bench, session):
    with bench.new_client().follow(commands.Attach(session=session, after=0)) as events:
        for _ in events:
            pass


def crowd(url):
    def time_a_small_tree():
        """While the crowd is held still, as a shared machine's speed drifts."""
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.2)  # for the provider to answer the calls in flight
        small.append(idle.cpu_ms(lambda: idle.run("8 8 5")) / 402)
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.2)  # and for the crowd to read those answers

    with rig(url, "parallel = 64") as bench, rig(url, "parallel = 64") as idle:
        bench.warm_up()
        idle.warm_up()
        pid, small, alone = bench.status.pid, [], median_ms(lambda: bench.run("2 1"), 5)
        before = bench.status.cpu_ms
        trees = [bench.begin(f"{HELPERS} {TURNS}") for _ in range(TREES)]
        listeners = [
            multiprocessing.Process(target=listen, args=[bench, tree.session], daemon=True)
            for tree in trees[:CLIENTS]
        ]
        for listener in listeners:
            listener.start()
        ask = commands.GetStatus(session=trees[-1].session)
        until(lambda: len(bench.call(ask).runs) > HELPERS)
        memory, newcomer, trips = bench.memory_mib, elapsed_ms(lambda: bench.run("2 1")), []
        while bench.status.live_trees > TREES // 2:
            trips.append(elapsed_ms(lambda: bench.call(ask)))
            time.sleep(0.02)
            if len(trips) % 100 == 0:
                time_a_small_tree()
        for tree in trees:
            bench.wait(tree)
        per_turn = (bench.status.cpu_ms - before) / (TREES * (2 + HELPERS * (TURNS + 1)))
        for listener in listeners:
            listener.kill()
    rows = [
        ["CPU a turn in one tree of 73, ms", statistics.mean(small)],
        ["CPU a turn in the crowd, ms", per_turn],
        [f"status round trip, median of {len(trips)}, ms", statistics.median(trips)],
        ["status round trip, 99th percentile, ms", statistics.quantiles(trips, n=100)[98]],
        ["a new tree of 3 on an idle daemon, ms", alone],
        ["a new tree of 3 in the crowd, ms", newcomer],
        ["memory, MiB", memory],
    ]
    report(f"{TREES * (HELPERS + 1):,} live agents in {TREES} trees, {CLIENTS} clients", rows)


def history(url):
    def figures():
        def restart():
            bench.kill()
            return elapsed_ms(lambda: bench.status)

        def attach():
            with bench.client.follow(commands.Attach(session="s_1")):
                pass

        return [
            statistics.median(restart() for _ in range(7)),
            median_ms(lambda: bench.call(commands.ListSessions(limit=10)), 200),
            median_ms(lambda: bench.call(commands.GetInbox()), 200),
            median_ms(attach, 200),
        ]

    rows = [["stored runs", "start-up", "sessions", "inbox", "attach"]]
    with rig(url, "parallel = 64") as bench:
        stored = 0
        for runs in (100, 100_000):
            while stored < runs:
                for tree in [bench.begin("9 0") for _ in range(10)]:
                    stored += len(bench.wait(tree).runs)
            rows.append([f"{stored:,}", *figures()])
    report("With a long history, ms", rows)


def recovery(url):
    with rig(url, "parallel = 1000") as bench:
        for _ in range(20):
            bench.begin("50 1 wait=600")
        until(lambda: bench.status.calls_in_flight == 1000)
        time.sleep(1)
        bench.kill()
        took = elapsed_ms(lambda: until(lambda: bench.status.calls_in_flight == 1000))
    report("After kill -9, ms", [["1,000 calls are in flight again", took]])


def main():
    with simulated_provider() as url:
        for measure in (crowd, recovery, history):
            measure(url)


if __name__ == "__main__":
    main()
