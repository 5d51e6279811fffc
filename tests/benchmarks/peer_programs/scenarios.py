"""What every peer is asked to do, and how it is measured.

A peer runs as `peer_NAME.py SCENARIO[:NUMBER]`, keeps its database under the current directory,
and prints one line of JSON. It imports this module first, which turns telemetry off.

    check     a small tree, with every connection but to loopback refused
    start     from the start of the process to its first answer
    tree:MS   73 agents and 402 turns, with MS between stream events
    long:N    one session of N turns
    hold:N    N helpers that all wait for a reply
"""

import gc
import http.client
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

os.environ.update(
    DO_NOT_TRACK="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

SCENARIO, _, NUMBER = sys.argv[1].partition(":")
PORT = int(os.environ["MOCK_PORT"])
BASE_URL = f"http://127.0.0.1:{PORT}/v1"
FOLDER = Path(tempfile.mkdtemp(prefix="db-", dir=Path.cwd()))
DATABASE = str(FOLDER / "state.db")
MAX_TOKENS = 16_000
SYSTEM = "You are a helpful agent. "
FILE = ("The quick brown fox jumps over the lazy dog. " * 46)[:2048]
HOLD_TIMEOUT_S = 80

seen = Counter()  # peers count text deltas here, which shows that the stream reached them


def refuse_all_but_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print(f"Refused {event} to {host!r}", file=sys.stderr)
            raise OSError("the benchmark uses only loopback")


if SCENARIO == "check":  # an audit hook slows every call of id(), so no timed run has it
    sys.addaudithook(refuse_all_but_loopback)


def control(path):
    """Asks the simulated server, and returns its counts."""
    with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=10)) as connection:
        connection.request("POST", path)
        return Counter(json.load(connection.getresponse()))


def memory_mib():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def database_bytes():
    """Its pages, those in the write-ahead log included."""
    with closing(sqlite3.connect(DATABASE)) as database:
        size = "select page_count * page_size from pragma_page_count, pragma_page_size"
        return database.execute(size).fetchone()[0]


def report(**figures):
    print(json.dumps(figures), flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)


def report_when_held(helpers, idle_mib):
    """Ends the process, as draining the tree would only take time."""
    deadline = time.monotonic() + HOLD_TIMEOUT_S
    while control("/stats")["held"] < helpers and time.monotonic() < deadline:
        time.sleep(0.2)
    time.sleep(0.5)
    gc.collect()
    held = max(control("/stats")["held"], 1)
    report(kb_per_agent=(memory_mib() - idle_mib) * 1024 / held)
    control("/release")
    os._exit(0)


async def measure(run, disk_bytes=database_bytes):
    """`run(prompt)` runs one root agent to its end, and returns its answer."""
    await run("depth=0 turns=0")
    if SCENARIO == "start":
        report(start_wall_s=time.time() - float(os.environ["T0"]))
        return
    await run("depth=1 fanout=2 turns=1")  # to warm up
    gc.collect()
    idle_mib = memory_mib()
    number = int(NUMBER or 0)
    prompt, turns = {
        "check": ("depth=2 fanout=2 turns=1", 14),
        "tree": (f"depth=2 fanout=8 turns=5 gap={number}", 402),
        "long": (f"depth=0 turns={number - 1}", number),
        "hold": (f"depth=1 fanout={number} turns=0 hold=1", number + 2),
    }[SCENARIO]
    disk_before = disk_bytes()
    control("/reset")
    seen.clear()
    if SCENARIO == "hold":
        threading.Thread(target=report_when_held, args=(number, idle_mib), daemon=True).start()
    cpu_before_s = time.process_time()
    answer = await run(prompt)
    cpu_s = time.process_time() - cpu_before_s
    assert answer.strip().endswith("w39")
    assert control("/stats")["requests"] == turns
    assert seen["deltas"]
    report(idle_mb=idle_mib, cpu_ms=cpu_s * 1000 / turns, disk=disk_bytes() - disk_before)
