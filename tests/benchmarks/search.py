"""Time list_files and search over 50,000 files, and read_file on one.

Run it as `python tests/benchmarks/search.py`. It works in a temporary folder.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import trio

from outlay_protocol.paths import Home
from outlayd.agent.tools.table import BUILT_IN
from outlayd.config import SandboxConfig
from outlayd.tools.base import Context
from outlayd.workspace.workspace import Workspaces

FILES = 50_000
CALLS = [
    ("list_files", {"pattern": "**/*"}),
    ("list_files", {"pattern": "*_4999?.py"}),
    ("search", {"pattern": "def handler_49999"}),
    ("search", {"pattern": r"def \w+"}),
    ("search", {"pattern": r"def \w+", "glob": "package_7/**"}),
]


def make_tree(top):
    (top / ".gitignore").write_text("build/\n*.pyc\n")
    for n in range(FILES):
        folder = top / f"package_{n % 50}/part_{n // 50 % 20}"
        folder.mkdir(parents=True, exist_ok=True)
        body = "    total = total + compute(value, 1000)\n" * 48
        (folder / f"module_{n}.py").write_text(f"def handler_{n}(value):\n{body}")


async def call(context, name, arguments):
    tool = BUILT_IN[name]
    return await tool.run(context, tool.parse(json.dumps(arguments)))


async def watch_the_loop(gaps):
    while True:
        start = time.perf_counter()
        await trio.sleep(0.001)
        gaps.append(time.perf_counter() - start)


async def main(top):
    workspace = Workspaces(Home.at(top / "outlay"), None).open(
        1, top, "read-only", {}, sandboxed=False, settings=SandboxConfig(), upstream=None, keys=dict
    )
    context = Context(workspace, "r_1", {}, SimpleNamespace(allowed_kinds=()))
    print(f"{FILES} files of 2 KB, in the page cache; median of 5")
    for name, arguments in CALLS:
        seconds, gaps = [], []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch_the_loop, gaps)
            for _ in range(5):
                start = time.perf_counter()
                await call(context, name, arguments)
                seconds.append(time.perf_counter() - start)
            nursery.cancel_scope.cancel()
        print(
            f"{statistics.median(seconds):.2f} s, longest wait of other tasks "
            f"{max(gaps) * 1000:.0f} ms: {name} {json.dumps(arguments)}"
        )
    start = time.process_time()
    for _ in range(2000):
        await call(context, "read_file", {"path": "package_0/part_0/module_0.py"})
    print(f"{(time.process_time() - start) / 2000 * 1000:.2f} ms of CPU: read_file")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_tree(Path(scratch))
        trio.run(main, Path(scratch).resolve())
