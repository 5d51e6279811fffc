"""Conversations on disk. A helper has its own, and a root has its session's."""

import hashlib
from functools import lru_cache, partial

import msgspec

from outlayd.conversation.conversation import Conversation
from outlayd.conversation.entries import SUMMARY_START, Entry, Opening, decode_entries
from outlayd.providers.messages import Prefix
from outlayd.providers.models import Model
from outlayd.store.store import Store

PREFIXES_KEPT = 32


def id_of_helpers(run: int) -> int:
    return run


def id_of_sessions(session: int) -> int:
    return -session


class Conversations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwritten: dict[str, Prefix] = {}  # until the next commit
        self.prefix = lru_cache(PREFIXES_KEPT)(self._read_prefix)

    def opening_with(self, prefix: Prefix) -> Opening:
        """A prefix is stored once, under its digest, for all conversations that open with it."""
        name = "prefix " + hashlib.sha256(msgspec.json.encode(prefix)).hexdigest()[:24]
        if name not in self._unwritten and self._store.get_named(name, Prefix) is None:
            self._store.put_named(name, prefix)
            self._unwritten[name] = prefix
            self._store.writer.after_commit(partial(self._unwritten.__delitem__, name))
        return Opening(name)

    def begin(self, id_: int, model: Model, opening: Opening) -> Conversation:
        return Conversation.begin(model, _Log(id_, self._store, self), opening)

    def restore(self, id_: int, model: Model, wanted: Opening | None = None) -> Conversation:
        """As of the last commit. With a `wanted` opening, one that is not there yet is begun."""
        entries = self.since_last_summary(id_)
        if wanted and not entries:
            return self.begin(id_, model, wanted)
        log = _Log(id_, self._store, self)
        return Conversation.restore(model, log, entries, self._store.count_entries(id_), wanted)

    def since_last_summary(self, id_: int) -> list[Entry]:
        return decode_entries(self._store.entries(id_, from_last=SUMMARY_START))

    def _read_prefix(self, name: str) -> Prefix:
        prefix = self._unwritten.get(name) or self._store.get_named(name, Prefix)
        assert prefix is not None
        return prefix


class _Log:
    __slots__ = ("_id", "_store", "prefix")

    def __init__(self, id_: int, store: Store, conversations: Conversations) -> None:
        self._id = id_
        self._store = store
        self.prefix = conversations.prefix

    def append(self, entry: Entry) -> None:
        self._store.append_entry(self._id, entry)
