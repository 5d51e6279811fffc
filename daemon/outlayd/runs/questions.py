"""What a tree has asked a person: its pause and its approvals. Each is stored, and closes once."""

from typing import TYPE_CHECKING

from outlay_protocol import events
from outlay_protocol.amounts import show
from outlay_protocol.status import Approval, Raise
from outlayd import clock
from outlayd.runs import inbox
from outlayd.runs.records import QuestionRecord, name_of
from outlayd.runs.run import Run
from outlayd.workspace.person import Question, visible

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree


def approval_of(question: QuestionRecord) -> Approval:
    asks = question.asks
    assert asks is not None
    names = name_of("approval", question.id), name_of("run", question.run)
    return Approval(*names, asks.kind, asks.summary, asks.detail)


FLAGGED_MAX = 200
ALLOWING = ("allow", "always")


class Attendant:
    """The person, as one run's tools reach them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.attends = run.tree.record.attended
        self.allowed_kinds = run.tree.session.record.always

    async def allows(self, question: Question) -> bool:
        return await self._run.tree.questions.approve(self._run, question) in ALLOWING

    def note(self, text: str) -> None:
        self._run.tree.note(text)

    def flag(self, path: str) -> None:
        flagged = self._run.tree.record.flagged
        name = visible(path).replace("\n", "\\n") if len(flagged) < FLAGGED_MAX else "and more"
        if name not in flagged:
            flagged.append(name)
            self._run.tree.save()


class Questions:
    def __init__(self, tree: "Tree") -> None:
        self._tree, self._store = tree, tree.host.store
        self.open: dict[int, QuestionRecord] = {}
        self.shown: dict[int, QuestionRecord] = {}  # the open ones that are on disk
        self.closed: dict[int, QuestionRecord] = {}

    def load(self) -> None:
        ids = [self._tree.record.pause, *(run.record.approval for run in self._tree.live.values())]
        for id_ in filter(None, ids):
            question = self._store.require("questions", id_, QuestionRecord)
            (self.closed if question.outcome else self.open)[id_] = question
        self.shown = dict(self.open)

    @property
    def pause(self) -> QuestionRecord | None:
        return self.open.get(self._tree.record.pause or 0)

    def expires_at(self, question: QuestionRecord) -> int | None:
        timeout_ms = self._tree.record.timeout_ms
        return None if timeout_ms is None else question.opened_at + timeout_ms // 1000

    def ask(self, run: Run, asks: Question | None = None) -> QuestionRecord:
        tree = self._tree
        question = QuestionRecord(
            id=self._store.next_id("question"),
            session=tree.record.session,
            tree=tree.record.id,
            run=run.record.id,
            opened_at=int(clock.now()),
            asks=asks,
        )
        self.open[question.id] = question
        self._store.put("questions", question.id, question.session, question)

        def show_it() -> None:
            if not question.outcome:
                self.shown[question.id] = question
                tree.host.notifier.tell(inbox.of_question(tree, question), tree.record.environment)
            tree.session.wake()

        self._store.writer.after_commit(show_it)
        return question

    def close(
        self, question: QuestionRecord | None, outcome: str, raises: list[Raise] | None = None
    ) -> None:
        if question is None:
            return
        tree = self._tree
        question.outcome = outcome
        self.closed[question.id] = self.open.pop(question.id)
        self.shown.pop(question.id, None)
        self._store.put("questions", question.id, question.session, question)
        if question.asks:
            tree.runs[question.run].wait_is_over()
            tree.emit(events.ApprovalClosed(name_of("approval", question.id), outcome))
        else:
            tree.record.pause = None
            tree.save()
            tree.emit(events.PauseClosed(name_of("pause", question.id), outcome, raises or []))
        tree.session.wake()

    def answer_approval(self, question: QuestionRecord, choice: str) -> None:
        assert question.asks is not None
        answered = [question]
        if choice == "always" or (choice == "allow" and question.asks.lasts):
            kind, session = question.asks.kind, self._tree.session
            session.record.always.append(kind)
            session.save()
            answered = [one for one in self.open.values() if one.asks and one.asks.kind == kind]
        for one in answered:
            self.close(one, choice)

    async def approve(self, run: Run, asks: Question) -> str:
        """The outcome. After a restart, the same question has the card or the answer it had."""
        tree, record = self._tree, run.record
        id_ = record.approval or 0
        earlier = self.open.get(id_) or self.closed.get(id_)
        if earlier is None or earlier.asks != asks:
            if asks.kind in tree.session.record.always:
                return "always"
            self.forget_approval(run)
            if not tree.record.attended:
                tree.note(f"Denied, as nobody was there to approve it: {asks.summary}")
                return "unattended"
            earlier = self.ask(run, asks)
            record.approval = earlier.id
            run.save()
            tree.emit(events.ApprovalAsked(approval_of(earlier)))
        with run.waiting("approval", asks.summary):
            while earlier.outcome is None:
                await tree.session.waiters.park()
        return earlier.outcome

    def forget_approval(self, run: Run) -> None:
        """The step that asked is over. After a restart it may have failed without asking again."""
        if run.record.approval is not None:
            self.close(self.open.get(run.record.approval), "withdrawn")
            run.record.approval = None
            run.save()

    async def expire(self) -> None:
        """For ever: finish a pause, or deny an approval, that has waited its time."""
        tree = self._tree
        if tree.record.timeout_ms is None:
            return
        waited = show(tree.record.timeout_ms, "time")
        while True:
            if not self.open:
                await tree.session.waiters.park()
                continue
            question = next(iter(self.open.values()))
            await clock.sleep_until(self.expires_at(question) or 0)  # later ones expire later
            if question.outcome:
                continue
            if question.asks:
                tree.note(f"Denied, as nobody approved it in {waited}: {question.asks.summary}")
                self.close(question, "timed_out")
            else:
                tree.note(f"Nobody answered the pause in {waited}.")
                tree.pauses.finish("timed_out")
