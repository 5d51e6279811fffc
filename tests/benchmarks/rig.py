"""A daemon process in a scratch home, a simulated provider in another, and ways to measure."""

import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import trio

from outlay import Client, DaemonUnavailable
from outlay.display.text import table
from outlay_protocol import commands
from tests.providers.support import refusing_address
from tests.support.provider import Provider, call, delegate, say, use
from tests.support.world import PRICE, World

FILE = ("Each file of the benchmark holds two kibibytes of text.\n" * 40)[:2048]
NO_LIMITS = "[presets.normal]\nchildren = 10000\ntokens = '100b'\nusd = 100000\ntime = '24h'"


async def _play(turn):
    """A task is `WIDTH… TURNS [wait=S] [#LABEL]`: levels of helpers, whose leaves read files."""
    if turn.closing:
        return say("a summary")
    words = turn.task.partition("#")[0].split()
    waits = [word for word in words if word.startswith("wait=")]
    *widths, turns = (word for word in words if word not in waits)
    if widths and not turn.step:
        below = " ".join([*widths[1:], turns, *waits])
        return delegate(*(f"{below} #{number}" for number in range(int(widths[0]))))
    if waits and not widths:
        await trio.sleep(float(waits[0].removeprefix("wait=")))
    if not widths and turn.step < int(turns):
        return use(call("read_file", path=f"f{turn.step}.txt"))
    return say("a short answer " * 10)


def _serve(connection):
    async def serve():
        async with trio.open_nursery() as nursery:
            provider = await Provider().start(nursery)
            provider.script, provider.turns = _play, _Forgetful()
            connection.send(provider.url)

    trio.run(serve)


class _Forgetful(list):
    def append(self, item):
        pass


@contextmanager
def simulated_provider():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=[theirs], daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


class Rig:
    def __init__(self, world):
        self.world, self.home = world, world.home
        self.client = self.new_client()
        self.call = self.client.call

    def new_client(self, **options):
        return Client(self.home, environment=self.world.environment, **options)

    def begin(self, prompt, **options):
        return self.call(
            commands.StartRun(prompt=prompt, directory=str(self.world.work), **options)
        )

    def wait(self, status):
        status = self.call(commands.Wait(session=status.session))
        assert status.state == "done", (status.state, status.error, status.notes)
        return status

    def run(self, prompt, **options):
        return self.wait(self.begin(prompt, **options))

    def warm_up(self):
        self.run("2 1")

    @property
    def status(self):
        return self.call(commands.GetDaemonStatus())

    def cpu_ms(self, work):
        """Of the daemon, in all its threads."""
        before = self.status.cpu_ms
        work()
        return self.status.cpu_ms - before

    @property
    def memory_mib(self):
        pages = int(Path(f"/proc/{self.status.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def kill(self):
        with suppress(DaemonUnavailable):
            os.kill(self.new_client(start=False).hello().pid, signal.SIGKILL)
        self.client.close()


@contextmanager
def rig(url, top="", **configuration):
    with tempfile.TemporaryDirectory(prefix="outlay-") as folder, refusing_address() as nowhere:
        world = World(Path(folder).resolve(), SimpleNamespace(url=url), None, nowhere)
        world.configure(
            top, model=f"{PRICE}\nmax_output_tokens = 16000", tables=NO_LIMITS, **configuration
        )
        for number in range(300):
            (world.work / f"f{number}.txt").write_text(FILE)
        made = Rig(world)
        try:
            yield made
        finally:
            made.kill()


def elapsed_ms(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def median_ms(work, rounds):
    return statistics.median(elapsed_ms(work) for _ in range(rounds))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def report(title, rows):
    cells = [[f"{one:,.2f}" if isinstance(one, float) else str(one) for one in row] for row in rows]
    print(f"\n{title}\n{table(cells)}", flush=True)
