"""A root run and its descendants: how they start, how they end, and what the tree notes.

Everything here is synchronous, so each change is stored whole. A run ends only by `Tree.end`:
cancelling its task, as a shutdown does, leaves it to be resumed.
"""

from collections.abc import Iterable
from itertools import count
from typing import TYPE_CHECKING

import trio

from outlay_protocol import events
from outlay_protocol.errors import Refusal
from outlay_protocol.status import TreeState
from outlayd.budget.accounts import Cost, TreeAccount
from outlayd.budget.members import RunBudget, TreeBudget
from outlayd.config import Config
from outlayd.providers.catalog import OLLAMA
from outlayd.providers.credentials import Credentials
from outlayd.providers.models import Model
from outlayd.routes import Route
from outlayd.runs.pauses import Pauses
from outlayd.runs.questions import Questions
from outlayd.runs.records import Ending, RunRecord, TreeRecord
from outlayd.runs.run import AT_REST, Run
from outlayd.runs.session import Session
from outlayd.runs.text import one_line
from outlayd.runs.variables import Variables

if TYPE_CHECKING:
    from outlayd.runs.toolbox import Toolbox

NOTES_MAX = 20


class Tree:
    toolbox: "Toolbox"  # from when its turn comes

    def __init__(self, session: Session, record: TreeRecord, runs: Iterable[RunRecord]) -> None:
        self.session, self.host, self.record = session, session.host, record
        self.emit = session.feed.emit
        account = self.host.ledger.account(record.account, TreeAccount)
        self.budget = TreeBudget(account, session.account, session.pool)
        self.runs: dict[int, Run] = {}
        for run in runs:
            self.runs[run.id] = Run(self, run, self.runs[run.parent] if run.parent else None)
        self.root = self.runs[record.id]
        self.live: dict[RunBudget, Run] = {}
        self.credentials: dict[str, Credentials] = {}
        self.variables = Variables(record.environment, record.variable_digests)
        self.config: Config | None = None  # as it was when the prompt was sent, until a restart
        self.lacks_key: Run | None = None  # the first run that waits for one
        self.questions = Questions(self)
        self.pauses = Pauses(self)
        self.claimed = trio.Event()  # since the daemon started, a client has had a part in it
        self.finding_keys = trio.Lock()
        self.resumed = trio.Event()  # each run has found its place again

    @classmethod
    def load(cls, session: Session, id_: int) -> "Tree | None":
        store = session.host.store
        record = store.get("trees", id_, TreeRecord)
        if record is None or record.session != session.record.id:
            return None
        return cls(session, record, store.owned_by("runs", id_, RunRecord))

    def make_live(self) -> None:
        """Put its runs under the budget. Holds that the last daemon left open are charged."""
        ledger = self.host.ledger
        self.session.trees.append(self)
        self.call_ids = count(self.host.store.last_call(self.record.id) + 1)
        ledger.watch(self.budget, self.pauses)
        for run in self.runs.values():
            parent = run.parent.budget if run.parent else None
            run.budget = RunBudget(self.budget, parent, run.grant)
        for call in self.host.store.open_calls(self.record.id):
            ledger.charge_lost(call, self.runs[call.run].budget)
            self.runs[call.run].spent(Cost(call.tokens, call.nanos))
        self.live = {run.budget: run for run in self.runs.values() if not run.ended}
        ledger.end(run.budget for run in reversed(self.runs.values()) if run.ended)
        self.questions.load()

    @property
    def state(self) -> TreeState:
        if self not in self.session.trees:
            return self.root.record.ending or "running"
        head = self.session.trees[0]  # a queued tree waits for whatever the live one waits for
        if head.questions.shown and all(run.waiting_for in AT_REST for run in head.live.values()):
            return "paused"
        return "running"

    def save(self) -> None:
        self.host.store.put("trees", self.record.id, self.record.session, self.record)

    def route_to(self, model: Model) -> Route:
        return self.variables.route_to(model.base_url, direct_if_local=model.provider == OLLAMA)

    def what_is_missing(self, model: Model) -> str:
        """For a model that has no credentials since a restart."""
        try:
            self.route_to(model)
        except Refusal as refusal:
            return refusal.message
        return f"{model.key_source} is needed again"

    def set_tied(self, tied: bool) -> None:
        if self.record.tied != tied and not self.root.ended:
            self.record.tied = tied
            self.save()

    def claim(self) -> None:
        """A tie does not outlast a restart. The client that had it may make it again."""
        if not self.claimed.is_set():
            self.claimed.set()
            self.set_tied(False)

    def count_work(self, change: int) -> None:
        self.budget.count_work(change, self.host.ledger.rules.now_ms())
        if change < 0:
            self.host.ledger.save(self.budget.account)

    def changed(self) -> None:
        if self.questions.shown:
            self.session.wake()
        else:
            self.session.feed.changed()

    def note(self, text: str, detail: str = "", *, scaled_down: bool = False) -> None:
        """A text is noted once, with the `detail` that it first had."""
        room = len(self.record.notes) < NOTES_MAX or (scaled_down and not self.record.scaled_down)
        self.record.scaled_down |= scaled_down
        if room and not any(note.startswith(text) for note in self.record.notes):
            self.record.notes.append(text + detail)
            self.emit(events.Noted(text + detail))
        self.save()

    def add_helper(self, parent: Run, record: RunRecord, budget: RunBudget) -> Run:
        """The helper, its grant and its parent's count of children are stored together."""
        record.grant = self.host.ledger.save(budget.grant) if budget.grant else None
        self.host.ledger.save(self.budget.account)
        run = self.runs[record.id] = self.live[budget] = Run(self, record, parent)
        run.budget = budget
        run.save()
        grant = budget.grant.tokens.value if budget.grant else None
        self.emit(events.RunStarted(run.name, parent.name, record.title, grant))
        return run

    def end(
        self, run: Run, ending: Ending, reason: str | None = None, answer: str | None = None
    ) -> None:
        """End a run and its descendants. With no `answer`, it leaves its findings so far."""
        if run.ended:
            return
        below = list(run.descendants())
        for descendant in below:
            self._mark_ended(descendant, "stopped", "its parent ended", None)
        self._mark_ended(run, ending, reason, answer)
        ended = [*below, run]
        requests = [one.request for one in ended if one.request]
        self.host.ledger.end([one.budget for one in ended], requests)
        self.changed()

    def stop(self, run: Run, ending: Ending = "stopped", reason: str = "stopped") -> None:
        """End a run from outside its own task."""
        if run is self.root:
            self.questions.close(self.questions.pause, "stop")
        self.end(run, ending, reason)
        run.scope.cancel()

    def fail(self, code: str, message: str) -> None:
        if not self.root.ended:
            self.record.error_code = code
            self.save()
            self.stop(self.root, "failed", message)

    def _mark_ended(self, run: Run, ending: Ending, reason: str | None, answer: str | None) -> None:
        record = run.record
        record.answer = run.findings() if answer is None else answer
        record.ending, record.reason, record.said = ending, reason, ""
        self.questions.close(self.questions.open.get(record.approval or 0), "withdrawn")
        for text in record.mail:
            self.note(f"{run.name} ended before it read your message: {one_line(text, 80)}")
        run.save()
        del self.live[run.budget]
        if run.parent:
            run.parent.live_children -= 1
            self.emit(events.RunEnded(run.name, ending, reason))
