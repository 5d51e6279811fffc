"""Busy trees with edits, commands, scripts and pauses, under a daemon that is killed or restarted.

The seed fixes the jobs and the gaps between upsets. Where in a job each one lands is up to timing.
"""

import os
import random
import signal
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import count

import trio
from msgspec.structs import replace

from outlay import AlreadyAnswered, AsyncClient, DaemonUnavailable
from outlay_protocol import commands
from outlayd.agent import wording
from tests.support.provider import call, say, use

USERS = 4
CALLS_PER_JOB = 4 + 3 * 4 + 3
JOB_DEADLINE_S = 300
SCRIPT = """
async def one(name):
    try:
        await ctx.delegate(f"JOB leaf {name}")
        await ctx.call("shell", command=f"echo script-{name} >> log")
    except (BudgetExhausted, RuntimeError):
        return "not " + name
    return "script-" + name
" ".join(await ctx.parallel([one(name) for name in "abc"]))
"""


class Storm:
    def __init__(self, world, seed, *, tight):
        """With `tight` budgets, trees pause and finish."""
        self._world, self._random, self._tight = world, random.Random(seed), tight
        self._client = AsyncClient(world.home, environment=world.environment)
        self._turns, self._confirmed = defaultdict(list), defaultdict(set)
        self._jobs, self._keys, self._over = count(), count(), False
        self.tally = Counter()
        world.provider.script = self._play

    async def blow(self, upsets, upset):
        async with trio.open_nursery() as users:
            for _ in range(USERS):
                users.start_soon(self._user)
            for _ in range(upsets):
                pid = (await self._call(commands.GetDaemonStatus())).pid
                await trio.sleep(self._random.uniform(0, 0.4))
                await upset(self._world, pid)
            self._over = True
        listed = await self._call(commands.ListSessions(limit=10_000))
        assert len(listed.sessions) == self.tally["jobs"], "a start was lost or repeated"
        status = await self._call(commands.GetDaemonStatus())
        assert (status.live_trees, status.calls_in_flight) == (0, 0)
        assert self._world.provider.rejected == []
        assert '"exception"' not in self._world.home.log.read_text()
        with closing(sqlite3.connect(self._world.home.database)) as database:
            assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return self.tally

    async def _play(self, turn):
        job, role, *name = turn.task.split()
        self._turns[job].append(turn)
        self._world.provider.turns.clear()
        self._confirmed[job].update(self._successes(turn))
        await trio.sleep(self._random.uniform(0, 0.02))
        if role == "root":
            grant = {"token_budget": [30_000, 60_000]} if self._tight else {}
            tools = {"tools": ["write_file", "edit_file"]}
            steps = [
                [call("shell", command="echo first >> log && echo confirmed first")],
                [call("delegate", brief=f"{job} editor {n}", **tools, **grant) for n in "xyz"],
                [call("run_script", source=SCRIPT.replace("JOB", job))],
            ]
        elif role == "editor":
            path = f"{name[0]}.txt"
            steps = [
                [call("write_file", path=path, content="start\n")],
                [call("read_file", path=path), call("list_files", pattern="*")],
                [call("edit_file", path=path, old="start", new="start edited")],
            ]
        else:
            steps = []
        return use(*steps[turn.step]) if turn.step < len(steps) else say("finished")

    def _successes(self, turn):
        """The lines that the model was told are in the log."""
        for result in turn.results:
            if result.startswith("confirmed first"):
                yield "first"
            if not result.startswith(("The script failed", wording.OUTCOME_UNKNOWN)):
                yield from (word for word in result.split() if word.startswith("script-"))

    async def _call(self, command):
        """The client gives up on a daemon that keeps dying, and a person would try again."""
        if isinstance(command, commands.Change):
            command = replace(command, key=str(next(self._keys)))
        while True:
            with suppress(DaemonUnavailable):
                return await self._client.call(command)

    async def _user(self):
        while not self._over:
            with trio.fail_after(JOB_DEADLINE_S):
                await self._job(f"job{next(self._jobs)}")

    async def _job(self, job):
        folder = self._world.work / job
        folder.mkdir()
        cap = self._random.choice([30_000, 60_000, 200_000]) if self._tight else 5_000_000
        policy = self._random.choice(["pause", "pause", "pause", "finish", "fail"])
        start = commands.StartRun(
            prompt=f"{job} root",
            directory=str(folder),
            tokens=cap,
            access="full",
            on_exhausted=policy,
        )
        status, raises = await self._call(start), 0
        while (status := await self._call(commands.Wait(session=status.session))).pause:
            choice = self._random.choices(["continue", "finish", "stop"], [8, 1, 1])[0]
            with suppress(AlreadyAnswered):  # it withdrew itself
                await self._call(commands.ResumePause(pause=status.pause.id, choice=choice))
                raises += choice == "continue"
                self.tally["answers"] += 1
        receipt = await self._call(commands.GetReceipt(session=status.session))
        account, turns = status.budget.session, self._turns.pop(job, [])
        bill, told = sum(turn.billed for turn in turns), f"{job}: {status}"

        assert status.state != "paused" and status.error_code in (None, "budget"), told
        assert len(receipt.raises) == raises, told
        assert account.limits.tokens == cap + sum(one.amount for one in receipt.raises), told
        assert account.used.tokens - account.estimated.tokens <= bill, told
        assert bill <= account.used.tokens == receipt.total.tokens <= account.limits.tokens, told
        assert account.held.tokens == account.set_aside.tokens == 0, told
        logged = Counter((folder / "log").read_text().split() if (folder / "log").exists() else ())
        assert set(logged.values()) <= {1}, f"a side effect was repeated in {told}"
        assert self._confirmed.pop(job, set()) <= logged.keys(), f"a side effect was lost in {told}"
        assert all(path.read_text().count("edited") <= 1 for path in folder.glob("?.txt")), told
        self.tally.update(
            {"jobs": 1, status.state: 1, "calls": len(turns), "estimated": account.estimated.tokens}
        )


async def kill(world, pid):
    os.kill(pid, signal.SIGKILL)


async def restart(world, pid):
    assert (await world.outlay("daemon", "restart")).returncode == 0


async def kills(world, times, seed):
    return await Storm(world, seed, tight=True).blow(times, kill)


async def restarts(world, times, seed):
    tally = await Storm(world, seed, tight=False).blow(times, restart)
    assert (tally["estimated"], tally["done"]) == (0, tally["jobs"])
    assert tally["calls"] == CALLS_PER_JOB * tally["jobs"], "a call was repeated"
    return tally
