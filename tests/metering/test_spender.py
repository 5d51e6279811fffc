"""Paying for calls with no run, conversation or tool in existence."""

import subprocess
import sys
import time
from contextlib import closing
from typing import NamedTuple

import pytest
import trio
import trio.testing

from outlay_protocol.commands import ResumePause
from outlay_protocol.paths import Home
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Cost, new_pool, new_session_account
from outlayd.budget.members import TreeBudget
from outlayd.config import Config
from outlayd.events import Feed, Pace
from outlayd.metering.bounds import UNKNOWN_OVERHEAD_TOKENS, Bound, Quoters
from outlayd.metering.card import Piece, Progress
from outlayd.metering.keyring import Keyring
from outlayd.metering.ledger import Ledger
from outlayd.metering.spender import Spender
from outlayd.providers.credentials import Credentials
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model
from outlayd.providers.pricing.prices import Price
from outlayd.providers.requests import Uncounted
from outlayd.questions.inbox import Inbox, Sender
from outlayd.questions.notes import Notes, NotesRecord
from outlayd.questions.notifier import Notifier
from outlayd.questions.questions import Questions
from outlayd.store.store import Store

MODEL = Model(
    name="local/m", base_url="http://127.0.0.1:1", price=Price.flat(3 * 10**9, 15 * 10**9)
)
BOUND = Bound(Uncounted(new_bytes=1000, spare_bytes=0), output_tokens=500, output_tokens_min=500)
HOLD_TOKENS = 1000 + UNKNOWN_OVERHEAD_TOKENS + 500


class Response(NamedTuple):
    usage: Usage | None


class Program:
    """Some work that is no agent."""

    is_watched = is_resumed = True

    def progress(self):
        return Progress([], [Piece("the program")], Cost(1, 1), is_priced=True, basis="or so")


class Meter:
    """The parts that spenders share, and one day's account that pays for them all."""

    def __init__(self, home, store):
        self.home, self.store, self.ledger = home, store, Ledger(store)
        self.day = new_session_account()
        self.day_id = self.ledger.open_account(self.day)

    def spender(self, id_):
        store, home = self.store, self.home
        accounts = (
            presets.find("normal", Config()).new_account("pause"),
            new_session_account(),
            new_pool(),
        )
        for account in accounts:
            self.ledger.open_account(account)
        feed = Feed(store, Pace(), id_, f"s_{id_}")
        spender = Spender(
            id_,
            work=Program(),
            budget=TreeBudget(*accounts, outer=[self.day]),
            keyring=Keyring({}, {}, {MODEL.name: Credentials("made-up")}, home, "/"),
            ledger=self.ledger,
            quoters=Quoters(store),
            questions=Questions(id_, None, [], store, feed),
            notes=Notes(id_, NotesRecord(), store, feed),
            sender=Sender(Inbox(store, Notifier(store, home)), id_, "a program", "/", {}),
            feed=feed,
            store=store,
        )
        return spender, spender.add_payer(id_, keeps_reserve=False)


@pytest.fixture
async def meter(scratch):
    with closing(Store(scratch / "db")) as store:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.writer.run)
            yield Meter(Home.at(scratch), store)
            nursery.cancel_scope.cancel()


async def answering(output_cap, credentials):
    return Response(Usage(uncached_input=UNKNOWN_OVERHEAD_TOKENS, output=output_cap))


async def test_a_call_is_held_on_disk_then_sent_then_settled(meter):
    spender, payer = meter.spender(1)

    async def send(output_cap, credentials):
        (row,) = meter.store.calls(1)
        assert (row.state, row.tokens, meter.day.tokens.held) == ("open", HOLD_TOKENS, HOLD_TOKENS)
        assert (output_cap, credentials.key) == (500, "made-up")
        return Response(Usage(uncached_input=100, output=10))

    before = int(time.time())
    paid = await spender.call(payer, MODEL, BOUND, send)
    await meter.store.commit()
    (row,) = meter.store.calls(1)
    assert paid.response.usage.tokens == row.tokens == meter.day.tokens.spent == 110
    assert (row.state, row.model, row.accounts[-1]) == ("billed", "local/m", meter.day_id)
    assert before <= row.at <= time.time()
    assert payer.spent == (110, 100 * 3000 + 10 * 15_000)
    assert meter.day.tokens.held == meter.day.tokens.reserved == 0


async def test_an_account_beyond_the_sessions_holds_every_spender_and_can_be_raised(meter, nursery):
    meter.day.tokens.set(HOLD_TOKENS + 100, "config")
    first, second = meter.spender(1), meter.spender(2)
    await first[0].call(first[1], MODEL, BOUND, answering)
    paid = trio.Event()

    async def call_again():
        await second[0].call(second[1], MODEL, BOUND, answering)
        paid.set()

    nursery.start_soon(call_again)
    await trio.testing.wait_all_tasks_blocked()
    pauses = second[0].pauses
    card = pauses.card(pauses.current)
    assert (card.exhausted, card.remains, paid.is_set()) == (["tokens"], ["the program"], False)
    pauses.answer(ResumePause(pause=card.id, choice="continue"))
    await paid.wait()
    await meter.store.commit()
    stored = meter.store.require("accounts", meter.day_id, Account).tokens
    assert stored.spent == 2 * (UNKNOWN_OVERHEAD_TOKENS + 500) <= stored.most


async def test_a_lost_hold_is_charged_from_its_row_alone(meter, nursery):
    spender, payer = meter.spender(1)
    sent = trio.Event()

    async def hang(output_cap, credentials):
        sent.set()
        await trio.sleep_forever()

    nursery.start_soon(spender.call, payer, MODEL, BOUND, hang)
    await sent.wait()
    after_a_crash = Ledger(meter.store)
    after_a_crash.charge_lost_calls()
    day = after_a_crash.account(meter.day_id, Account)
    assert day.tokens.spent == day.tokens.estimated == HOLD_TOKENS


def test_metering_loads_nothing_of_runs_conversations_or_tools():
    listing = "import sys, outlayd.metering.spender; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    packages = {name.split(".")[1] for name in loaded if name.startswith("outlayd.")}
    assert "metering" in packages
    assert packages.isdisjoint({"agent", "conversation", "sessions", "tools", "scripts"})
