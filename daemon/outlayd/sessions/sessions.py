"""The sessions that are in memory, and finding the others on disk."""

from collections.abc import Iterator
from weakref import WeakValueDictionary

from outlayd.agent.tree import Tree
from outlayd.budget.accounts import Account, Pool
from outlayd.events import Feed, Pace
from outlayd.ids import id_of, name_of, unknown
from outlayd.metering.ledger import Ledger
from outlayd.providers.models import Model
from outlayd.sessions.session import Session, SessionRecord
from outlayd.store.store import Store


class Sessions:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store = store
        self._ledger = ledger
        self._pace = Pace()
        self._in_memory: WeakValueDictionary[int, Session] = WeakValueDictionary()
        self._working: dict[int, Session] = {}

    def get(self, name: str) -> Session:
        return self.by_id(id_of("session", name))

    async def get_resumed(self, name: str) -> Session:
        session = self.get(name)
        await session.until_resumed()
        return session

    def by_id(self, id_: int) -> Session:
        session = self.find(id_)
        if session is None:
            raise unknown("session", name_of("session", id_))
        return session

    def find(self, id_: int) -> Session | None:
        session = self._in_memory.get(id_)
        if session is None and (record := self._store.get("sessions", id_, SessionRecord)):
            session = self._load(record)
        return None if session is None or session.record.stage == "deleted" else session

    def add(self, record: SessionRecord) -> Session:
        session = self._load(record)
        session.save()
        return session

    def _load(self, record: SessionRecord) -> Session:
        account = self._ledger.account(record.account, Account)
        pool = self._ledger.account(record.pool, Pool)
        feed = Feed(self._store, self._pace, record.id, name_of("session", record.id))
        session = self._in_memory[record.id] = Session(record, account, pool, feed, self._store)
        return session

    # Live trees

    def enqueue(self, session: Session, tree: Tree) -> None:
        session.trees.append(tree)
        self._working[session.record.id] = session

    def dequeue(self, session: Session, tree: Tree) -> None:
        session.trees.remove(tree)
        if not session.trees:
            del self._working[session.record.id]

    def is_working(self, id_: int | None) -> bool:
        return id_ in self._working

    @property
    def live_trees(self) -> Iterator[Tree]:
        return (tree for session in self._working.values() for tree in session.trees)

    def models_on(self, account: Account) -> list[Model]:
        """The models that live trees are charging to a session account."""
        trees = (tree for tree in self.live_trees if tree.spender.budget.session is account)
        return [model for tree in trees for model in tree.record.models.values()]
