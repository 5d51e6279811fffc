"""Time prompts through `outlay acp`, beside the same prompts through the library.

Run it as `python -m tests.benchmarks.acp`. The agent and the daemon are processes of their own,
in a temporary home, and the provider is simulated and answers at once.
"""

import json
import statistics
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import trio

from outlay import Client
from outlay_protocol.commands import CreateSession, Shutdown, StartRun, Wait
from tests.providers.support import refusing_address
from tests.support.provider import Provider, delegate, say
from tests.support.world import OUTLAY, PRICE, World

LINE = "A line of forty characters, or near it.\n"
HELPERS = 200
HISTORY = 500
CASES = {  # each one's prompt and number of rounds
    "small": ("small", 100),
    "1 MB prompt": ("small\n" + LINE * 25_000, 7),
    "200 kB reply": ("long", 7),
    f"{HELPERS} helpers": ("wide", 5),
}


def script(turn):
    if turn.task == "wide" and turn.step == 0:
        return delegate(*(f"part {number}" for number in range(HELPERS)))
    return say(LINE * 5000 if turn.task == "long" else "done")


class Editor:
    def __init__(self, process, directory):
        self._process, self._ids = process, count()
        self.place = {"cwd": directory, "mcpServers": []}

    def call(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        for message in map(json.loads, self._process.stdout):
            if "method" not in message:
                assert "result" in message, message
                return message["result"]
        raise EOFError

    def new(self):
        return self.call("session/new", **self.place)["sessionId"]

    def prompt(self, session, words):
        self.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": words}])


def timed_ms(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def measure(world, client):
    def through_library(session, words):
        run = client.call(StartRun(session=session, prompt=words, access="ask")).run
        assert client.call(Wait(session=session, run=run)).state == "done"

    client.hello()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([OUTLAY, "acp"], env=world.environment, **pipes) as process:
        editor = Editor(process, str(world.work))
        print(f"start to initialize: {timed_ms(editor.call, 'initialize'):.0f} ms")
        for name, (words, rounds) in CASES.items():
            acp, library = [], []
            for _ in range(rounds):
                acp.append(timed_ms(editor.prompt, editor.new(), words))
                session = client.call(CreateSession(directory=str(world.work))).session
                library.append(timed_ms(through_library, session, words))
            medians = map(statistics.median, (acp, library))
            print("{}: ACP {:.1f} ms, library {:.1f} ms (medians)".format(name, *medians))
        for name in ("small", "200 helpers"):
            editor.prompt(session := editor.new(), CASES[name][0])
            for words in ("/budget", "/budget 1b", "/receipt"):
                print(f"{words} after {name}: {timed_ms(editor.prompt, session, words):.1f} ms")
        print(f"list: {timed_ms(editor.call, 'session/list'):.1f} ms")
        session = client.call(CreateSession(directory=str(world.work))).session
        for _ in range(HISTORY):
            through_library(session, "small")
        took = timed_ms(editor.call, "session/load", sessionId=session, **editor.place)
        print(f"load of {HISTORY} prompts: {took:.0f} ms")


async def main():
    scratch = tempfile.TemporaryDirectory(prefix="outlay-", ignore_cleanup_errors=True)
    with scratch as folder, refusing_address() as nowhere:
        async with trio.open_nursery() as nursery:
            provider = await Provider().start(nursery)
            provider.script = script
            world = World(Path(folder).resolve(), provider, nursery, nowhere)
            world.configure(
                model=f"{PRICE}\ncontext_tokens = 4_000_000\nmax_output_tokens = 64_000",
                tables=f'[presets.normal]\nchildren = {HELPERS}\ntokens = "off"\nusd = "off"',
            )
            with Client(world.home, environment=world.environment) as client:
                try:
                    await trio.to_thread.run_sync(measure, world, client)
                finally:
                    client.call(Shutdown())
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
