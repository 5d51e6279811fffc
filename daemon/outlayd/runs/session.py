"""One conversation with a person. It is in memory only while something refers to it."""

from typing import TYPE_CHECKING

import trio

from outlayd import clock
from outlayd.budget.accounts import Account, Pool
from outlayd.events import Feed
from outlayd.runs.host import Host
from outlayd.runs.records import SessionRecord, name_of

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree


class Session:
    def __init__(self, host: Host, record: SessionRecord) -> None:
        self.host, self.record = host, record
        self.name = name_of("session", record.id)
        self.account = host.ledger.account(record.account, Account)
        self.pool = host.ledger.account(record.pool, Pool)
        self.feed = Feed(host.store, host.pace, record.id, self.name)
        self.trees: list[Tree] = []  # the live one, then those queued behind it
        self.waiters = trio.lowlevel.ParkingLot()  # for a tree to end, or to need a person

    def save(self) -> None:
        self.record.updated_at = int(clock.now())
        store = self.host.store
        store.put("sessions", self.record.id, self.record.account, self.record)
        if self.record.title:  # it has had a prompt, and is not deleted
            store.touch_session(self.record.id, self.record.directory)
        self.announce()

    def announce(self) -> None:
        """Wake its clients after the next commit, which also keeps it in memory until then."""
        self.host.store.writer.after_commit(self.wake)

    def wake(self) -> None:
        self.feed.changed()
        self.waiters.unpark_all()
