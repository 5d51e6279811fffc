"""Outlay beside the durable peers, on one simulated server and in one run.

The peers and their server are in `peer_programs`. `--check` only installs the peers and gives each
a small tree, and `--alone` measures Outlay without them.
"""

import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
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

PROGRAMS = Path(__file__).with_name("peer_programs")
CACHE = Path(__file__).parents[2] / ".cache/peers"
PEERS_PYTHON = CACHE / ".venv/bin/python"
PEERS = {
    "openai-agents + SQLite": "peer_openai_agents.py",
    "LangGraph + SQLite, deltas": "peer_langgraph.py",
    "pydantic-ai + DBOS": "peer_pydantic_ai.py",
    "bare loop": "peer_floor.py",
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


def install_peers():
    """In an environment of their own, and again only when their requirements change."""
    wanted = PROGRAMS / "requirements.txt"
    installed = CACHE / "installed.txt"
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    installed.unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", "venv", "--clear", CACHE / ".venv"], check=True)
    install = ["install", "--quiet", "--requirement", wanted]
    subprocess.run([PEERS_PYTHON, "-m", "pip", *install], check=True)
    installed.write_text(wanted.read_text())


@contextmanager
def mock_server():
    with tempfile.NamedTemporaryFile() as file:
        port = Path(file.name)
        with subprocess.Popen([sys.executable, PROGRAMS / "server.py", port], env={}) as server:
            try:
                until(port.read_text)
                yield port.read_text()
            finally:
                server.kill()


def peer(name, scenario, port):
    command = [PEERS_PYTHON, PROGRAMS / PEERS[name], scenario]
    environment = {"MOCK_PORT": port, "T0": str(time.time())}
    done = subprocess.run(command, cwd=CACHE, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed at {scenario}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def check_peers():
    """Each finishes a small tree, with no connection allowed but to loopback."""
    install_peers()
    with mock_server() as port:
        for name in PEERS:
            peer(name, "check", port)
            print(f"{name} works", flush=True)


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


def compare(names):
    with mock_server() as port:
        others = {name: partial(peer, name, port=port) for name in names}
        rows = table({"Outlay": partial(outlay, port=port), **others})
        hosted = [with_price_table(port) for _ in range(ROUNDS)]
    report(f"Beside the peers (medians of {ROUNDS})", [["", *COLUMNS], *rows])
    medians = map(statistics.median, zip(*hosted, strict=True))
    headings = ["idle MiB", "first start s", "later start s"]
    report("Outlay with a model from the price table", [headings, [*medians]])


if __name__ == "__main__":
    alone = "--alone" in sys.argv
    if not alone:
        check_peers()
    if "--check" not in sys.argv:
        compare([] if alone else PEERS)
