"""What all sessions share."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import msgspec
import trio

from outlay_protocol.paths import Home
from outlayd.events import Pace
from outlayd.ledger.ledger import Ledger
from outlayd.providers.messages import Prefix
from outlayd.providers.transport import Transport
from outlayd.runs.notifier import Notifier
from outlayd.store.store import Store
from outlayd.workspace.workspace import Workspaces


class Host:
    def __init__(
        self, home: Home, store: Store, environment: Mapping[str, str], nursery: trio.Nursery
    ) -> None:
        self.home, self.store, self.nursery = home, store, nursery
        self.environment = environment  # the daemon's own: only ever a source of the same key
        self.ledger = Ledger(store, slots=8)
        self.transport = Transport()
        self.pace = Pace()
        self.notifier = Notifier(store, home)
        self.workspaces = Workspaces(home, nursery)
        self.draining = False
        self.acting: set[trio.CancelScope] = set()  # writes and commands
        self._prefixes: dict[str, Prefix] = {}
        self.stored_prefix = lru_cache(32)(self._read_prefix)

    def save_prefix(self, prefix: Prefix) -> str:
        """A prefix is stored once, under its digest, for all conversations that open with it."""
        name = "prefix " + hashlib.sha256(msgspec.json.encode(prefix)).hexdigest()[:24]
        if name not in self._prefixes and self.store.get_named(name, Prefix) is None:
            self.store.put_named(name, prefix)
            self._prefixes[name] = prefix
            self.store.writer.after_commit(lambda: self._prefixes.__delitem__(name))
        return name

    def _read_prefix(self, name: str) -> Prefix:
        prefix = self._prefixes.get(name) or self.store.get_named(name, Prefix)
        assert prefix is not None
        return prefix
