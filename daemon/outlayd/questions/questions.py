"""What one spender has asked a person: its pauses and its approvals.

Each question is stored, is shown only once it is on disk, and closes once.
"""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from outlayd import clock
from outlayd.events import Feed
from outlayd.ids import name_of
from outlayd.store.store import Store
from outlayd.workspace.person import Question

Outcome = Literal["continue", "finish", "stop", "allow", "always", "deny", "timed_out", "withdrawn"]


class AboutBudget(Struct, tag="pause"):
    """A limit has run out."""


class AboutCall(Struct, tag="approval"):
    """A tool's call needs the person's approval."""

    question: Question


class QuestionRecord(Struct, kw_only=True, omit_defaults=True):
    id: int
    session: int
    spender: int
    asker: int  # the run
    opened_at: int
    about: AboutBudget | AboutCall
    outcome: Outcome | Literal["open"] = "open"
    # The step that asked has gone on. Until then, a restart finds the question again.
    is_heeded: bool = False

    @property
    def name(self) -> str:
        return name_of("approval" if isinstance(self.about, AboutCall) else "pause", self.id)


class Questions:
    def __init__(
        self,
        spender: int,
        timeout_ms: int | None,
        unheeded: Iterable[QuestionRecord],
        store: Store,
        feed: Feed,
    ) -> None:
        self._spender = spender
        self.timeout_ms = timeout_ms  # how long a question waits; None is for ever
        self._store = store
        self._feed = feed
        self.unheeded = {question.id: question for question in unheeded}
        self.open = {id_: one for id_, one in self.unheeded.items() if one.outcome == "open"}
        self.shown = dict(self.open)  # the open ones that are on disk

    def expires_at(self, question: QuestionRecord) -> int | None:
        return None if self.timeout_ms is None else question.opened_at + self.timeout_ms // 1000

    def ask(
        self,
        asker: int,
        about: AboutBudget | AboutCall,
        when_shown: Callable[[QuestionRecord], None],
    ) -> QuestionRecord:
        question = QuestionRecord(
            id=self._store.next_id("question"),
            session=self._feed.session,
            spender=self._spender,
            asker=asker,
            opened_at=int(clock.now()),
            about=about,
        )
        self.open[question.id] = question
        self.unheeded[question.id] = question
        self._save(question)

        def show() -> None:
            if question.outcome == "open":
                self.shown[question.id] = question
                when_shown(question)
            self._feed.wake()

        self._store.writer.after_commit(show)
        return question

    def close(self, question: QuestionRecord, outcome: Outcome) -> None:
        question.outcome = outcome
        del self.open[question.id]
        self.shown.pop(question.id, None)
        self._save(question)
        self._feed.wake()

    def mark_heeded(self, question: QuestionRecord) -> None:
        question.is_heeded = True
        del self.unheeded[question.id]
        self._save(question)

    def status_changed(self) -> None:
        """While a question is shown, any change may be the one that makes the work `paused`."""
        if self.shown:
            self._feed.wake()
        else:
            self._feed.changed()

    async def next_expired(self) -> QuestionRecord:
        """Waits until an open question has had its time."""
        while True:
            oldest = next(iter(self.open.values()), None)
            expires_at = self.expires_at(oldest) if oldest else None
            if oldest is None or expires_at is None:
                await self._feed.until_woken()
                continue
            await clock.sleep_until(expires_at)  # later ones expire later
            if oldest.outcome == "open":
                return oldest

    def _save(self, question: QuestionRecord) -> None:
        self._store.put("questions", question.id, question.session, question)
