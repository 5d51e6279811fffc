"""Finding sessions and their trees, and making, forking and deleting them."""

from pathlib import Path
from weakref import WeakValueDictionary

import structlog
import trio
from msgspec.structs import replace

from outlay_protocol.errors import Refusal
from outlay_protocol.status import SessionSummary
from outlayd.budget.accounts import Account, Pool, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.providers.models import Model
from outlayd.runs import lifetime, views
from outlayd.runs.host import Host
from outlayd.runs.records import (
    Kind,
    QuestionRecord,
    RunRecord,
    SessionRecord,
    TreeRecord,
    id_of,
    name_of,
    unknown,
)
from outlayd.runs.run import Run
from outlayd.runs.session import Session
from outlayd.runs.tree import Tree

_COPY = " (continued)"
_OUTCOMES = {
    "withdrawn": "was withdrawn, as nothing waits for it any more",
    "timed_out": "timed out",
}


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
            session = self._get(self.host.store.require("trees", id_, TreeRecord).session)
            tree = Tree.load(session, id_)
            assert tree is not None
            self.launch(tree)
            self._resuming.append(session)
        self.host.nursery.start_soon(self._see_resumed)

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
        return self._get(id_of("session", name))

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

    async def open_question(self, kind: Kind, name: str) -> tuple[Tree, QuestionRecord]:
        """A second answer is told what won."""
        id_, store = id_of(kind, name), self.host.store
        question = store.get("questions", id_, QuestionRecord)
        if question is None or (kind == "approval") != bool(question.asks):
            raise unknown(kind, name)
        session = await self.resumed(self._get(question.session))
        for tree in session.trees:
            if id_ in tree.questions.open:
                return tree, tree.questions.open[id_]
        await store.commit()
        outcome = store.require("questions", id_, QuestionRecord).outcome or "withdrawn"
        told = _OUTCOMES.get(outcome, f"was already answered: {outcome}")
        if kind == "pause":
            raise Refusal("pause_already_answered", f"pause {name} {told}")
        raise Refusal("approval_already_answered", f"approval {name} {told}")

    def summaries(self, directory: str | None, limit: int) -> list[SessionSummary]:
        if directory and "\0" in directory:
            raise Refusal("bad_request", "a directory's name has no NUL character")
        place = directory and str(Path(directory).resolve())
        summaries = []
        for id_ in self.host.store.recent_sessions(place, limit):
            session = self._load(id_)
            if session is None:
                continue
            record = session.record
            root = self.host.store.get("runs", record.last_tree, RunRecord)
            state = session.trees[0].state if session.trees else (root and root.ending) or "done"
            used = views.used(session.account)
            summaries.append(
                SessionSummary(
                    session.name, record.title, record.directory, state, used, record.updated_at
                )
            )
        return summaries

    def create(self, directory: Path, account: Account, pool: Pool) -> Session:
        record = SessionRecord(
            id=self.host.store.next_id("session"),
            directory=str(directory),
            title="",
            account=self.host.ledger.save(account),
            pool=self.host.ledger.save(pool),
            updated_at=0,
        )
        return self._add(record)

    def fork(self, source: Session, prompts: int | None) -> Session:
        ends = source.record.prompt_ends
        if prompts is not None and prompts > len(ends):
            raise Refusal("bad_request", f"{source.name} has only {len(ends)} finished prompts")
        record = replace(
            source.record,
            id=self.host.store.next_id("session"),
            title=f"{source.record.title.removesuffix(_COPY)}{_COPY}"
            if ends[:prompts]
            else f"Fork of {source.name}",
            last_tree=0,
            always=[],
            prompt_ends=ends[:prompts],
        )
        fork = self._add(record)
        if record.prompt_ends:
            entries, events = record.prompt_ends[-1]
            self.host.store.copy_session(source.record.id, record.id, entries, events)
            fork.feed.inherit(events)
        return fork

    def delete(self, session: Session) -> None:
        if session.trees:
            remedy = f"`outlay stop {session.name}` first"
            raise Refusal("conflict", f"{session.name} is still working: {remedy}")
        store, record = self.host.store, session.record
        store.erase_session(record.id, session.name)
        for tree in store.owned_by("trees", record.id, TreeRecord):
            blank = replace(
                tree, prompt=None, script=None, notes=[], files_changed=[], environment={}
            )
            store.put("trees", tree.id, record.id, blank)
            for run in store.owned_by("runs", tree.id, RunRecord):
                bare = RunRecord(id=run.id, parent=run.parent, title="(deleted)", model=run.model)
                store.put("runs", run.id, tree.id, bare)
        record.deleted, record.title, record.directory = True, "", ""
        session.save()

    def _add(self, record: SessionRecord) -> Session:
        session = self._open[record.id] = Session(self.host, record)
        session.save()
        return session

    def _get(self, id_: int) -> Session:
        session = self._load(id_)
        if session is None:
            raise unknown("session", name_of("session", id_))
        return session

    def _load(self, id_: int) -> Session | None:
        session = self._open.get(id_)
        if session is None and (record := self.host.store.get("sessions", id_, SessionRecord)):
            session = self._open[id_] = Session(self.host, record)
        return None if session is None or session.record.deleted else session
