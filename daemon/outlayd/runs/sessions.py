"""The sessions and trees that are in memory, and finding the others on disk."""

from weakref import WeakValueDictionary

import structlog
import trio

from outlay_protocol.errors import Refusal
from outlayd.budget.accounts import Account, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.providers.models import Model
from outlayd.runs import lifetime
from outlayd.runs.host import Host
from outlayd.runs.records import (
    SessionRecord,
    TreeRecord,
    id_of,
    name_of,
    unknown,
)
from outlayd.runs.run import Run
from outlayd.runs.session import Session
from outlayd.runs.tree import Tree
from outlayd.workspace import trust


class Sessions:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.live_trees: set[Tree] = set()
        self.all_resumed = trio.Event()
        self._resuming: list[Session] = []
        self._open: WeakValueDictionary[int, Session] = WeakValueDictionary()

    def resume_all(self) -> None:
        """Every earmark and lost hold is back on its account before any run takes a step."""
        for id_ in self.host.store.live_trees():
            session = self.by_id(self.host.store.require("trees", id_, TreeRecord).session)
            tree = Tree.load(session, id_)
            assert tree is not None
            self.launch(tree)
            self._resuming.append(session)
        self.host.nursery.start_soon(self._see_resumed)

    def remember_earlier_projects(self) -> None:
        """Once, for a database from before Outlay kept records of where agents could write."""
        store, home = self.host.store, self.host.home
        if trust.records_of(home).exists():
            return
        writing = {
            tree.session: tree.environment
            for tree in store.all("trees", TreeRecord)
            if tree.access != "read-only"
        }
        for id_, environment in writing.items():
            if directory := store.require("sessions", id_, SessionRecord).directory:
                trust.remember(home, directory, environment)
        trust.records_of(home).mkdir(exist_ok=True)

    async def _see_resumed(self) -> None:
        while self._resuming:
            await self.resumed(self._resuming.pop())
        self.all_resumed.set()

    def launch(self, tree: Tree) -> None:
        async def live() -> None:
            try:
                await lifetime.live(tree)
            except Exception:  # noqa: BLE001 - the top of a task
                structlog.get_logger().exception("cannot close tree", run=tree.root.name)
            self.live_trees.remove(tree)

        tree.make_live()
        self.live_trees.add(tree)
        self.host.nursery.start_soon(live)

    def get(self, name: str) -> Session:
        return self.by_id(id_of("session", name))

    def tree(self, session: Session, root: str | None = None) -> Tree | None:
        """The tree with this root; else the live one; else the last."""
        if root is None and session.trees:
            return session.trees[0]
        id_ = session.record.last_tree if root is None else id_of("run", root)
        live = (tree for tree in session.trees if tree.record.id == id_)
        tree = next(live, None) or Tree.load(session, id_)
        if root and not tree:
            raise unknown("run", root)
        return tree

    def tree_budget(self, session: Session) -> TreeBudget | None:
        """The current tree's accounts, without reading its runs."""
        if session.trees:
            return session.trees[0].budget
        record = self.host.store.get("trees", session.record.last_tree, TreeRecord)
        if record is None:
            return None
        account = self.host.ledger.account(record.account, TreeAccount)
        return TreeBudget(account, session.account, session.pool)

    async def resumed(self, session: Session) -> Session:
        """Just after a restart, a stored pause has no steps until its runs have asked again."""
        if session.trees and session.trees[0].record.pause:
            await session.trees[0].resumed.wait()
        return session

    def models_on(self, account: Account) -> list[Model]:
        """The models that live trees are charging to a session account."""
        trees = (tree for tree in self.live_trees if tree.session.account is account)
        return [model for tree in trees for model in tree.record.models.values()]

    def live_run(self, session: Session, name: str) -> Run:
        id_ = id_of("run", name)
        for tree in session.trees:
            if id_ in tree.runs and not tree.runs[id_].ended:
                return tree.runs[id_]
        raise Refusal("not_found", f"{session.name} has no live run {name!r}")

    def add(self, record: SessionRecord) -> Session:
        session = self._open[record.id] = Session(self.host, record)
        session.save()
        return session

    def by_id(self, id_: int) -> Session:
        session = self.find(id_)
        if session is None:
            raise unknown("session", name_of("session", id_))
        return session

    def find(self, id_: int) -> Session | None:
        session = self._open.get(id_)
        if session is None and (record := self.host.store.get("sessions", id_, SessionRecord)):
            session = self._open[id_] = Session(self.host, record)
        return None if session is None or session.record.deleted else session
