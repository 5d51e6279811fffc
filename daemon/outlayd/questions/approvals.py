"""Asking a person whether a tool's call may run. A run has one approval at most."""

from collections.abc import Collection
from typing import Literal, Protocol

from outlay_protocol import events
from outlay_protocol.amounts import show
from outlay_protocol.status import Approval, InboxItem
from outlayd.events import Feed
from outlayd.ids import name_of
from outlayd.questions.inbox import Sender
from outlayd.questions.notes import Notes
from outlayd.questions.questions import AboutCall, Outcome, QuestionRecord, Questions
from outlayd.workspace.person import Question


class Standing(Protocol):
    """The kinds of question that a person has allowed for a whole session."""

    @property
    def allowed_kinds(self) -> Collection[str]: ...

    def allow_kind(self, kind: str) -> None: ...


def question_of(record: QuestionRecord) -> Question:
    assert isinstance(record.about, AboutCall)
    return record.about.question


def approval_of(record: QuestionRecord) -> Approval:
    question = question_of(record)
    run = name_of("run", record.asker)
    return Approval(record.name, run, question.kind, question.summary, question.detail)


class Approvals:
    def __init__(
        self,
        questions: Questions,
        standing: Standing,
        notes: Notes,
        sender: Sender,
        feed: Feed,
        *,
        attended: bool,
    ) -> None:
        self._questions = questions
        self.standing = standing
        self._notes = notes
        self._sender = sender
        self._feed = feed
        self.attended = attended
        unheeded = questions.unheeded.values()
        self._by_run = {one.asker: one for one in unheeded if isinstance(one.about, AboutCall)}

    def has_asked(self, run: int) -> bool:
        """Whether the run's step in hand has an approval, answered or not."""
        return run in self._by_run

    def request(
        self, run: int, question: Question
    ) -> QuestionRecord | Literal["always", "unattended"]:
        """The approval to wait for, or why there is none.

        After a restart, the same question gets the approval that it had.
        """
        earlier = self._by_run.get(run)
        if earlier and question_of(earlier) == question:
            return earlier
        if question.kind in self.standing.allowed_kinds:
            return "always"
        self.forget(run)
        if not self.attended:
            self._notes.add(f"Denied, as nobody was there to approve it: {question.summary}")
            return "unattended"
        record = self._questions.ask(run, AboutCall(question), self._notify)
        self._by_run[run] = record
        self._feed.emit(events.ApprovalAsked(approval_of(record)))
        return record

    def forget(self, run: int) -> None:
        """The step that asked is over. If its approval is still open, it is withdrawn."""
        if record := self._by_run.pop(run, None):
            if record.outcome == "open":
                self._close(record, "withdrawn")
            self._questions.mark_heeded(record)

    def answer(self, record: QuestionRecord, choice: Literal["allow", "always", "deny"]) -> None:
        question = question_of(record)
        answered = [record]
        if choice == "always" or (choice == "allow" and question.lasts):
            self.standing.allow_kind(question.kind)
            still_open = (one for one in self._by_run.values() if one.outcome == "open")
            answered = [one for one in still_open if question_of(one).kind == question.kind]
        for one in answered:
            self._close(one, choice)

    def time_out(self, record: QuestionRecord) -> None:
        waited = show(self._questions.timeout_ms or 0, "time")
        self._notes.add(f"Denied, as nobody approved it in {waited}: {question_of(record).summary}")
        self._close(record, "timed_out")

    def inbox_item(self, record: QuestionRecord) -> InboxItem:
        summary = question_of(record).summary
        command = f"outlay approve {record.name}"
        return self._sender.item(record.name, "approval", summary, command, record.opened_at)

    def _notify(self, record: QuestionRecord) -> None:
        self._sender.notify(self.inbox_item(record))

    def _close(self, record: QuestionRecord, outcome: Outcome) -> None:
        self._questions.close(record, outcome)
        self._feed.emit(events.ApprovalClosed(record.name, outcome))
