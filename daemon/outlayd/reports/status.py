"""A session and its tree as clients see them: a live tree from memory, and a past one from disk."""

from pathlib import Path

from outlay_protocol.amounts import usd_string
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlay_protocol.status import Budget, RunStatus, SessionSummary, Status
from outlayd.agent.records import Failed, RunRecord, TreeRecord
from outlayd.agent.run import Run
from outlayd.agent.tree import Tree
from outlayd.budget.accounts import NOTHING, Cost, Grant, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.ids import id_of, name_of, unknown
from outlayd.metering.ledger import Ledger
from outlayd.metering.records import SpenderRecord, stored_spender
from outlayd.questions.approvals import approval_of
from outlayd.questions.notes import NotesRecord, stored_notes
from outlayd.questions.questions import AboutCall
from outlayd.reports import budgets
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.store.store import Store


class Statuses:
    def __init__(self, sessions: Sessions, ledger: Ledger, home: Home, store: Store) -> None:
        self._sessions = sessions
        self._ledger = ledger
        self._home = home
        self._store = store

    def of_session(self, session: Session, root: str | None = None) -> Status:
        """With the tree that has this root; else the live one; else the last."""
        id_ = None if root is None else id_of("run", root)
        if tree := session.live_tree(id_):
            return self.of_tree(session, tree)
        record = self._past_tree(session, id_ or session.record.last_tree)
        if record:
            return self._of_past_tree(session, record)
        if root:
            raise unknown("run", root)
        return _with_no_tree(session, self._budget(session, None))

    def of_tree(self, session: Session, tree: Tree) -> Status:
        """One that is live, or that was a moment ago."""
        status = _with_no_tree(session, self._budget(session, tree.record, tree.spender.budget))
        status.state = session.state_of(tree)
        status.runs = [_live_run(tree, run) for run in tree.runs.values()]
        _add_tree(status, tree.record, tree.root.record, tree.notes.record, tree.spender.record)
        if status.state == "paused":
            status.partial = tree.root.findings() or None
        if tree in session.trees:
            self._add_what_waits(status, session)
        return status

    def budget(self, session: Session) -> Budget:
        """The current tree's accounts, without reading its runs."""
        if tree := session.live_tree():
            return self._budget(session, tree.record, tree.spender.budget)
        return self._budget(session, self._past_tree(session, session.record.last_tree))

    def summaries(self, directory: str | None, most: int) -> list[SessionSummary]:
        if directory and "\0" in directory:
            raise Refusal("bad_request", "a directory's name has no NUL character")
        place = directory and str(Path(directory).resolve())
        found = map(self._sessions.find, self._store.recent_sessions(place, most))
        return [self._summary(session) for session in found if session]

    def _summary(self, session: Session) -> SessionSummary:
        record = session.record
        used = budgets.used(session.account)
        summary = SessionSummary(
            session.name, record.title, record.directory, "done", used, record.updated_at
        )
        if tree := session.live_tree():
            summary.state = session.state_of(tree)
        elif record.last_tree is not None:
            root = self._store.get("runs", record.last_tree, RunRecord)
            summary.state = root.ending.state if root and root.ending else "done"
        return summary

    def _past_tree(self, session: Session, id_: int | None) -> TreeRecord | None:
        record = None if id_ is None else self._store.get("trees", id_, TreeRecord)
        return record if record and record.session == session.record.id else None

    def _of_past_tree(self, session: Session, tree: TreeRecord) -> Status:
        store = self._store
        runs = store.owned_by("runs", tree.id, RunRecord)
        spent = store.spent_by_payer(tree.id)
        status = _with_no_tree(session, self._budget(session, tree))
        status.state = runs[0].ending.state if runs[0].ending else "running"
        for run in runs:
            grant = None if run.grant is None else self._ledger.account(run.grant, Grant)
            status.runs.append(_run(tree, run, Cost(*spent.get(run.id, NOTHING)), grant))
        _add_tree(
            status, tree, runs[0], stored_notes(store, tree.id), stored_spender(store, tree.id)
        )
        return status

    def _budget(
        self, session: Session, tree: TreeRecord | None, accounts: TreeBudget | None = None
    ) -> Budget:
        own = None if tree is None else self._ledger.account(tree.account, TreeAccount)
        is_the_last = tree is None or tree.id == session.record.last_tree
        if own is None or (is_the_last and not session.trees):
            accounts = budgets.between_prompts(session, own, self._home)
        elif accounts is None:
            accounts = TreeBudget(own, session.account, session.pool)
        return budgets.of_tree(accounts, self._ledger.now_ms())

    def _add_what_waits(self, status: Status, session: Session) -> None:
        head, *queued = session.trees
        status.queued = [_live_run(one, one.root) for one in queued if not one.root.has_ended]
        pauses = head.spender.pauses
        for question in head.questions.shown.values():
            if isinstance(question.about, AboutCall):
                status.approvals.append(approval_of(question))
            elif pauses.has_parked_steps:
                status.pause = pauses.card(question)
        if trouble := self._store.writer.trouble:
            status.notes.append(f"Waiting, and sending nothing: {trouble}")


def _with_no_tree(session: Session, budget: Budget) -> Status:
    return Status(
        session=session.name,
        run=None,
        state="done",
        answer=None,
        partial=None,
        scaled_down=False,
        notes=[],
        error=None,
        error_code=None,
        budget=budget,
        pause=None,
        last_pause=None,
        approvals=[],
        runs=[],
        directory=session.record.directory,
        access="read-only",
        sandboxed=False,
        seq=session.feed.stored,
    )


def _add_tree(
    status: Status, tree: TreeRecord, root: RunRecord, notes: NotesRecord, spender: SpenderRecord
) -> None:
    """`status` already has its state. A root's ending shows only once its tree has closed."""
    status.run = name_of("run", tree.id)
    status.access = tree.access
    status.sandboxed = tree.sandboxed
    status.scaled_down = notes.scaled_down
    status.notes = list(notes.texts)
    status.last_pause = name_of("pause", spender.pauses[-1]) if spender.pauses else None
    ending = root.ending
    if ending is None or ending.state != status.state:
        return
    if ending.state == "done":
        status.answer = ending.text
    else:
        status.partial = ending.text or None
    if isinstance(ending, Failed):
        status.error = ending.reason
        status.error_code = ending.code


def _run(tree: TreeRecord, run: RunRecord, spent: Cost, grant: Grant | None) -> RunStatus:
    model = tree.models[run.model]
    ending = run.ending
    return RunStatus(
        id=name_of("run", run.id),
        parent=name_of("run", run.parent.run) if run.parent else None,
        title=run.title,
        model="script" if tree.kind == "script" and not run.parent else run.model,
        state=ending.state if ending else "running",
        waiting_for=None,
        detail=ending.reason if ending else None,
        tokens=spent.tokens,
        usd=usd_string(spent.nanos) if model.price else None,
        grant=grant.tokens.value if grant else None,
        grant_used=grant.tokens.spent if grant else None,
        context_used=run.context_tokens,
        context_limit=model.context_tokens,
    )


def _live_run(tree: Tree, run: Run) -> RunStatus:
    payer = run.payer
    status = _run(tree.record, run.record, payer.spent, payer.budget.grant)
    if not run.has_ended:
        status.detail = payer.detail
        status.waiting_for = payer.reason.shown_as
        status.state = "waiting" if status.waiting_for else "running"
    return status
