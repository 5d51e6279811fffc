"""A home, a project folder, a simulated provider and a daemon, all of one test's own."""

import os
import signal
import sys
from pathlib import Path

import trio

from outlay import AsyncClient
from outlay_protocol import commands
from outlay_protocol.amounts import usd_nanos
from outlay_protocol.paths import Home
from outlayd.daemon import Daemon
from tests.providers import wire

OUTLAY = str(Path(sys.executable).with_name("outlay"))
DEADLINE_S = int(os.environ.get("OUTLAY_TEST_DEADLINE_S", "60"))  # against hangs
FILES = 40
PRICE = "usd_per_million = { input = 3, output = 15, cache_read = 0.3 }"
CONFIG = """\
model = "local/m"
{top}
[providers.local]
api = "{api}"
base_url = "{url}/v1"
{provider}

[models."local/m"]
{model}

{tables}
"""


def heed_signals():
    """For a child process, as whatever started the tests may have had them ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class World:
    """The daemon runs in the test's own loop from `start`, or else as a client starts it."""

    def __init__(self, root, provider, nursery, nowhere):
        self.root, self.provider, self._nursery = root, provider, nursery
        self.home, self.work = Home.at(root / "home"), root / "work"
        self.home.make_private()
        self.work.mkdir()
        for number in range(FILES):
            (self.work / f"f{number}.txt").write_text(f"file {number} has some text in it\n" * 70)
        self.environment = {
            "OUTLAY_HOME": str(root / "home"),
            "HOME": str(root / "user"),
            "PATH": f"{Path(OUTLAY).parent}:/usr/bin:/bin",
            "OLLAMA_HOST": nowhere,
        }
        self.daemon = None
        self.client = self.new_client()
        self.configure()

    def new_client(self, **variables):
        return AsyncClient(self.home, environment=self.environment | variables, start=False)

    def configure(self, top="", *, api=wire.CHAT, provider="", model=PRICE, tables=""):
        parts = {"top": top, "api": api, "provider": provider, "model": model, "tables": tables}
        self.home.config.write_text(CONFIG.format(url=self.provider.url, **parts))

    async def start(self, **variables):
        async def serve(task_status):
            with self._scope:
                await self.daemon.serve(task_status)
            self._ended.set()

        self.daemon = Daemon(self.home, self.environment | variables)
        self._scope, self._ended = trio.CancelScope(), trio.Event()
        self.tasks = await self._nursery.start(serve)

    async def crash(self):
        """What is not yet committed is lost, as in a kill."""
        self._scope.cancel()
        await self._ended.wait()

    async def shut_down(self):
        self.daemon.shut_down()
        await self._ended.wait()

    async def restart(self):
        await self.crash()
        await self.start()

    async def call(self, command):
        with trio.fail_after(DEADLINE_S):
            return await self.client.call(command)

    async def begin(self, prompt="go", **options):
        place = {} if "session" in options else {"directory": str(self.work)}
        return await self.call(commands.StartRun(prompt=prompt, **place, **options))

    async def wait(self, status):
        return await self.call(commands.Wait(session=status.session, run=status.run))

    async def run(self, prompt="go", **options):
        return await self.wait(await self.begin(prompt, **options))

    async def status(self, status):
        return await self.call(commands.GetStatus(session=status.session))

    async def resume(self, status, choice="continue", **amount):
        await self.call(commands.ResumePause(pause=status.pause.id, choice=choice, **amount))
        return await self.wait(status)

    async def set_budget(self, status, **limits):
        return await self.call(commands.SetTokenBudget(session=status.session, **limits))

    async def receipt(self, status):
        return await self.call(commands.GetReceipt(session=status.session))

    async def until(self, status, condition):
        """The first status that meets the condition."""
        with trio.fail_after(DEADLINE_S):
            async with self.client.follow(commands.Attach(session=status.session)) as events:
                while not condition(events.status):
                    await anext(events)
                return events.status

    async def events(self, status, kind=object):
        """The stored ones so far."""
        last = (await self.call_once(commands.Attach(session=status.session, live=False))).seq
        attach, heard = commands.Attach(session=status.session, after=0, live=False), []
        async with self.client.follow(attach) as events:
            while events.seq < last:
                heard.append(await anext(events))
        return [event for event in heard if isinstance(event, kind)]

    async def call_once(self, command):
        async with self.new_client() as client:
            return await client.call(command)

    async def audit(self, status):
        """The bill, the history and the rest, for a test's only session account."""
        status, receipt = await self.status(status), await self.receipt(status)
        account = status.budget.session
        assert account.used.tokens - account.estimated.tokens <= self.provider.tokens
        assert self.provider.tokens <= account.used.tokens
        if account.limits.tokens is not None:
            assert account.used.tokens <= account.limits.tokens
        if account.limits.usd is not None:
            assert usd_nanos(account.used.usd) <= usd_nanos(account.limits.usd)
        assert (receipt.total.tokens, receipt.total.usd) == (account.used.tokens, account.used.usd)
        assert self.provider.rejected == []
        assert (account.held.tokens, account.held.usd) == (0, "0")
        assert (await self.call(commands.GetDaemonStatus())).calls_in_flight == 0
        assert all(run.state != "running" for run in status.runs)
        if status.state != "paused":
            assert account.set_aside.tokens == status.budget.helpers.set_aside.tokens == 0
            assert all(run.state != "waiting" for run in status.runs)

    async def outlay(self, *arguments, stdin=b"", **variables):
        """Runs the installed command, with no terminal."""
        with trio.fail_after(DEADLINE_S):
            done = await trio.run_process(
                [OUTLAY, *arguments],
                cwd=self.work,
                env=self.environment | variables,
                stdin=stdin,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr
        return done
