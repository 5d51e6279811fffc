"""Outlay beside the durable peers, on one simulated server and in one run.

The peers and their server are not in this repository. OUTLAY_PEERS names their folder.
"""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import httpx2

from outlay_protocol import commands, events
from tests.benchmarks.rig import elapsed_ms, report, rig, until
from tests.support.world import OUTLAY

ROOT = Path(__file__).parents[2]
SOURCE = Path(os.environ.get("OUTLAY_PEERS") or ROOT.parent / "shared/peers")
COPY = ROOT / ".cache/peers"
PEERS = {
    "openai-agents + SQLite": ("openai_agents", "sqlite"),
    "LangGraph + SQLite, deltas": ("langgraph", "delta"),
    "pydantic-ai + DBOS": ("pydantic_ai", "dbos"),
    "bare loop": ("floor", "httpcore2+stack"),
}
COLUMNS = {  # a scenario, and the figure to take from it
    "tree ms/turn": ("tree:0", "cpu_ms"),
    "paced tree": ("tree:10", "cpu_ms"),
    "30 turns": ("long:30", "cpu_ms"),
    "300 turns": ("long:300", "cpu_ms"),
    "disk bytes": ("long:300", "disk"),
    "idle MiB": ("tree:0", "idle_mb"),
    "KiB/agent": ("hold:500", "kb_per_agent"),
    "start s": ("start", "start_wall_s"),
}
ROUNDS = 3


def prepare():
    shutil.copytree(SOURCE, COPY, dirs_exist_ok=True, copy_function=shutil.copyfile)
    COPY.chmod(0o755)
    if not (COPY / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", COPY / ".venv"], check=True)
        install = ["install", "--quiet", "--requirement", COPY / "requirements.txt"]
        subprocess.run([COPY / ".venv/bin/pip", *install], check=True)
        (COPY / "ready").touch()


@contextmanager
def mock_server():
    port = COPY / "port"
    port.write_text("")
    with subprocess.Popen([sys.executable, COPY / "mock.py", port], env={}) as server:
        until(port.read_text)
        try:
            yield port.read_text()
        finally:
            server.kill()


def peer(name, variant, scenario, port):
    command = [COPY / ".venv/bin/python", f"peer_{name}.py", variant, scenario]
    environment = {"MOCK_PORT": port, "T0": str(time.time())}
    done = subprocess.run(command, cwd=COPY, env=environment, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def outlay(scenario, port):
    def control(path):
        return httpx2.post(f"{url}/{path}", trust_env=False).json()

    def disk():
        with closing(sqlite3.connect(bench.home.database)) as database:
            size = "select page_count * page_size from pragma_page_count, pragma_page_size"
            return database.execute(size).fetchone()[0]

    url, (kind, _, number) = f"http://127.0.0.1:{port}", scenario.partition(":")
    with rig(url, "parallel = 1000") as bench:
        if kind == "start":
            return {"start_wall_s": first_answer_s(bench)}
        bench.run("depth=0 turns=0")
        bench.run("depth=1 fanout=2 turns=1")
        figures, before = {"idle_mb": bench.memory_mib}, disk()
        control("reset")
        if kind == "hold":
            bench.begin(f"depth=1 fanout={number} turns=0 hold=1")
            until(lambda: control("stats").get("held") == int(number))
            time.sleep(0.5)
            growth = (bench.memory_mib - figures["idle_mb"]) * 1024 / int(number)
            bench.kill()
            control("release")
            return {"kb_per_agent": growth}
        prompt, turns = f"depth=2 fanout=8 turns=5 gap={number}", 402
        if kind == "long":
            prompt, turns = f"depth=0 turns={int(number) - 1}", int(number)
        cpu_ms = bench.cpu_ms(lambda: streamed(bench, prompt))
        assert control("stats")["requests"] == turns
        return figures | {"cpu_ms": cpu_ms / turns, "disk": disk() - before}


def first_answer_s(bench, *options, **variables):
    """The whole command, with no daemon."""
    command = [OUTLAY, "run", "depth=0 turns=0", *options]
    place = {"cwd": bench.world.work, "env": bench.world.environment | variables, "input": b""}
    return (
        elapsed_ms(lambda: subprocess.run(command, capture_output=True, check=True, **place)) / 1000
    )


def with_price_table(port):
    url = f"http://127.0.0.1:{port}"
    variables = {"DEEPSEEK_API_KEY": "made-up", "DEEPSEEK_BASE_URL": f"{url}/v1"}
    with rig(url) as bench:
        first_s = first_answer_s(bench, "--model", "deepseek", **variables)
        bench.run("depth=1 fanout=2 turns=1")
        memory = bench.memory_mib
        bench.kill()
        return memory, first_s, first_answer_s(bench, "--model", "deepseek", **variables)


def streamed(bench, prompt):
    """With a client that hears the stream, as the peers' hosts do."""
    session = bench.begin(prompt).session
    with bench.client.follow(commands.Attach(session=session, after=0)) as stream:
        ended = next(event for event in stream if isinstance(event, events.TreeEnded))
    assert ended.answer.strip().endswith("w39")


def table(measures):
    """The contestants take turns, as a shared machine's speed drifts."""
    runs = defaultdict(list)
    for scenario in dict.fromkeys(scenario for scenario, _ in COLUMNS.values()):
        for _, (name, measure) in product(range(ROUNDS), measures.items()):
            runs[name, scenario].append(measure(scenario))

    def median(name, scenario, key):
        return statistics.median(run[key] for run in runs[name, scenario])

    return [[name, *(median(name, *column) for column in COLUMNS.values())] for name in measures]


def main(names=PEERS):
    if not (SOURCE / "mock.py").exists():
        print(f"\nSkipping the peers: they are not in {SOURCE}")
        return
    prepare()
    with mock_server() as port:
        others = {name: partial(peer, *PEERS[name], port=port) for name in names}
        rows = table({"Outlay": partial(outlay, port=port), **others})
        hosted = [with_price_table(port) for _ in range(ROUNDS)]
    report(f"Beside the peers (medians of {ROUNDS})", [["", *COLUMNS], *rows])
    medians = map(statistics.median, zip(*hosted, strict=True))
    headings = ["idle MiB", "first start s", "later start s"]
    report("Outlay with a model from the price table", [headings, [*medians]])


if __name__ == "__main__":
    main([] if "--alone" in sys.argv else PEERS)
