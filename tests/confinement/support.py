"""A person's machine with made-up programs and secrets, and an agent that follows a script."""

import subprocess

import trio

from outlay_protocol import commands
from tests.support.provider import call, say, use
from tests.support.world import DEADLINE_S


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def shell(command, **more):
    return call("shell", command=command, **more)


class Machine:
    def __init__(self, world):
        self.world, self.work = world, world.work
        self.user = world.root / "user"
        self.escaped = world.root / "escaped"  # only what runs outside the sandbox can make it
        put(self.user / ".gitconfig", "[user]\nname = Made Up\nemail = made.up@example.com\n")
        self.variables = world.environment | {"PATH": f"{self.user}/bin:/usr/bin:/bin"}
        self.results = []

    def add_to_path(self, folder):
        self.variables["PATH"] = f"{folder}:{self.variables['PATH']}"

    def allow_hosts(self, *hosts):
        self.world.configure(tables=f"[sandbox]\nallow_hosts = {list(hosts)}")

    async def until_there_is(self, name):
        with trio.fail_after(DEADLINE_S):
            while not (self.work / name).exists():
                await trio.sleep(0.01)

    def run_outside(self, script, directory=None):
        """As the person does in their own terminal."""
        directory = directory or self.work
        command = ["sh", "-ec", script]
        return subprocess.check_output(command, cwd=directory, env=self.variables, text=True)

    async def prompt(self, *calls, **options):
        return await self.world.wait(await self.begin(*calls, **options))

    async def begin(self, *calls, **options):
        """The agent makes the calls, one in each reply. `results` then has what it was told."""

        def script(turn):
            self.results += turn.results
            return use(calls[turn.step]) if turn.step < len(calls) else say("done")

        self.results = []
        self.world.provider.script = script
        place = {} if "session" in options else {"directory": str(self.work)}
        options = {"access": "workspace", "environment": self.variables} | place | options
        return await self.world.call(commands.StartRun(prompt="go", **options))

    async def answer(self, status, choice):
        (approval,) = status.approvals
        await self.world.call(commands.AnswerApproval(approval=approval.id, choice=choice))
        return await self.world.wait(status)

    def leaked(self, secret):
        """Whether it reached the provider or the database."""
        sent = [bytes(turn.exchange.body) for turn in self.world.provider.turns]
        stored = [path.read_bytes() for path in self.world.home.state.glob("outlay.db*")]
        return any(secret.encode() in data for data in sent + stored)
