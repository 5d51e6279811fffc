"""A world whose provider is hostile, and an audit of every call that it billed.

All that is checked here is what a client or the provider can see.
"""

from typing import NamedTuple

import trio
import trio.testing

from outlay_protocol import commands
from outlay_protocol.amounts import usd_nanos
from tests.support.provider import HostileMeter, reply_of
from tests.support.world import DEADLINE_S

SESSION = "s_1"  # its forks and handoffs share its account
HOSTED = ("deepseek", "openai", "anthropic")  # one for each wire format
OWN = "own"  # a server of one's own
HOSTED_HIDDEN_TOKENS = 1024
OWN_HIDDEN_TOKENS = 8192
CLOSING_OUTPUT_TOKENS = 2048
CONFIG = """\
model = "{provider}/m"
parallel = {parallel}

[providers.{provider}]
base_url = "{url}/v1"
api_key_command = "echo simulated-key"

[models."{provider}/m"]
usd_per_million = {{ input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }}
max_output_tokens = {output}
{model}

[models."{provider}/other"]
usd_per_million = {{ input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }}
max_output_tokens = {output}
"""


class Cost(NamedTuple):
    tokens: int
    nanos: int

    @classmethod
    def of(cls, amounts):
        return cls(amounts.tokens, usd_nanos(amounts.usd))

    def covers(self, other):
        return self.tokens >= other.tokens and self.nanos >= other.nanos


def configured_nanos(usage):
    return 3750 * usage.cache_write + 15_000 * usage.output


class Rig:
    """Give `script` in place of the provider's own."""

    def __init__(self, world):
        self.world = world
        self.script = world.provider.script
        self.nanos = configured_nanos
        self.calls = []  # each turn, with the session's account as it stood when the turn came
        world.provider.script = self._play
        self.configure()

    def configure(self, provider=HOSTED[0], *, parallel=1, output=3000, model=""):
        """With one call at a time, what the account holds is that call's own hold."""
        hidden_tokens = OWN_HIDDEN_TOKENS if provider == OWN else HOSTED_HIDDEN_TOKENS
        self.world.provider.meter = HostileMeter(hidden_tokens)
        url = self.world.provider.url
        self.world.home.config.write_text(
            CONFIG.format(provider=provider, parallel=parallel, url=url, output=output, model=model)
        )

    async def budget(self):
        return await self.world.call(commands.GetTokenBudgetStatus(session=SESSION))

    async def _play(self, turn):
        self.calls.append((turn, (await self.budget()).session))
        return await reply_of(self.script, turn)

    def _cost(self, usage):
        return Cost(usage.tokens, self.nanos(usage))

    @property
    def bill(self):
        costs = [self._cost(usage) for usage in self.world.provider.bill]
        return Cost(sum(cost.tokens for cost in costs), sum(cost.nanos for cost in costs))

    async def audit(self, status):
        """No call was billed above its hold, and the bill is within the ledger and the limits."""
        assert self.calls
        for turn, account in self.calls:
            held = Cost.of(account.held)
            used = Cost.of(account.used)
            assert held.covers(self._cost(turn.usage)), f"{turn.task!r}, step {turn.step}"
            assert _limit(account).covers(Cost(used.tokens + held.tokens, used.nanos + held.nanos))
        # Where calls overlap, only the daemon knows each one's hold. It notes one that was passed.
        assert [note for note in status.notes if "was held at" in note] == []
        account = (await self.budget()).session
        assert Cost.of(account.used).covers(self.bill)
        if not account.estimated.tokens:
            assert Cost.of(account.used) == self.bill
        await self.world.audit(status)


def _limit(account):
    tokens = account.limits.tokens
    usd = account.limits.usd
    endless = float("inf")
    return Cost(endless if tokens is None else tokens, endless if usd is None else usd_nanos(usd))


class Gate:
    """A script that keeps some of another's replies back, until it is opened."""

    def __init__(self, script, keeps):
        self._script = script
        self._keeps = keeps
        self._opened = trio.Event()
        self.kept = 0

    async def __call__(self, turn):
        if self._keeps(turn) and not self._opened.is_set():
            self.kept += 1
            await self._opened.wait()
        return self._script(turn)

    async def until_kept(self, calls):
        with trio.fail_after(DEADLINE_S):
            while self.kept < calls:
                await trio.sleep(0.001)

    async def open(self):
        """Returns once the replies that it kept are billed."""
        self._opened.set()
        await trio.testing.wait_all_tasks_blocked()
