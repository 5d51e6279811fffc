"""A root run and its descendants: how they start, and how they end.

All that changes something here is synchronous, so each change is stored whole. A run ends only by
`Tree.end`. Cancelling its task, as a shutdown does, leaves it to be resumed.
"""

from collections.abc import Callable, Iterable

import trio
from msgspec.structs import replace

from outlay_protocol import events
from outlayd.agent.jobs import Job
from outlayd.agent.progress import progress_of
from outlayd.agent.records import (
    Begun,
    Closing,
    Done,
    Ending,
    Erased,
    Failed,
    Parent,
    RunRecord,
    Stopped,
    TreeRecord,
)
from outlayd.agent.run import Run
from outlayd.budget.members import RunBudget
from outlayd.config import SandboxConfig
from outlayd.events import Feed
from outlayd.metering.card import Progress
from outlayd.metering.pauses import Work
from outlayd.metering.spender import Spender
from outlayd.providers.credentials import Credentials
from outlayd.providers.models import Model
from outlayd.questions.approvals import Approvals
from outlayd.questions.inbox import Sender
from outlayd.questions.notes import Notes
from outlayd.questions.questions import Questions
from outlayd.store.store import Store
from outlayd.text import one_line

FILES_CHANGED_MAX = 10_000


class Tree:
    """A live one. It is the only writer of its record."""

    def __init__(
        self,
        record: TreeRecord,
        runs: Iterable[RunRecord],
        spender_for: Callable[[Work], Spender],
        *,
        questions: Questions,
        approvals: Approvals,
        notes: Notes,
        sender: Sender,
        feed: Feed,
        store: Store,
    ) -> None:
        """`runs` has each parent before its helpers."""
        self.record = record
        self.questions = questions
        self.approvals = approvals
        self.notes = notes
        self.sender = sender
        self.feed = feed
        self._store = store
        self.claimed = trio.Event()  # since the daemon started, a client has had a part in it
        self.resumed = trio.Event()  # since then, each run has found its place again
        self.spender = spender_for(self)
        self.runs: dict[int, Run] = {}
        for stored in runs:
            self._restore_run(stored)
        self.root = self.runs[record.id]
        self.live = {run.id: run for run in self.runs.values() if not run.has_ended}
        self.spender.end_payers(
            [run.payer for run in reversed(self.runs.values()) if run.has_ended]
        )

    def _restore_run(self, record: RunRecord) -> None:
        parent = self.runs[record.parent.run] if record.parent else None
        payer = self.spender.add_payer(record.id, parent.payer if parent else None, record.grant)
        run = Run(
            record, parent, payer, self.record.models[record.model], self.record.id, self._store
        )
        self.runs[run.id] = run
        if parent and record.parent:
            parent.jobs.add(run, record.parent.call)

    def is_script(self, run: Run) -> bool:
        return self.record.kind == "script" and run is self.root

    @property
    def is_paused(self) -> bool:
        """A person has been asked something, and nothing can go on without the answer."""
        at_rest = (run.payer.reason.is_at_rest for run in self.live.values())
        return bool(self.questions.shown) and all(at_rest)

    # Its record

    def begin(self, task: str) -> None:
        self.record.stage = Begun()
        self.save()
        self.feed.emit(events.TreeStarted(self.root.name, task))

    def set_tied(self, tied: bool) -> None:
        if self.record.tied != tied and not self.root.has_ended:
            self.record.tied = tied
            self.save()

    def claim(self) -> None:
        """A tie does not outlast a restart. The client that had it may make it again."""
        if not self.claimed.is_set():
            self.claimed.set()
            self.set_tied(False)

    def add_model(self, model: Model, credentials: Credentials) -> None:
        self.spender.keyring.add(model, credentials)
        self.record.models[model.name] = model
        self.save()

    def add_changed_file(self, path: str) -> None:
        changed = self.record.files_changed
        if path not in changed and len(changed) < FILES_CHANGED_MAX:
            changed.append(path)
            self.save()

    def save(self) -> None:
        self._store.put("trees", self.record.id, self.record.session, self.record)

    # Starting and ending runs

    def add_helper(
        self,
        parent: Parent,
        admitted: RunBudget,
        title: str,
        model: Model,
        output_schema: str | None,
    ) -> Job[Run]:
        """The helper, its grant and its parent's count of children are stored together."""
        id_ = self._store.next_id("run")
        payer, grant = self.spender.add_helper(id_, admitted)
        record = RunRecord(
            id=id_,
            parent=parent,
            title=title,
            model=model.name,
            grant=grant,
            output_schema=output_schema,
        )
        above = self.runs[parent.run]
        helper = Run(record, above, payer, model, self.record.id, self._store)
        helper.save()
        self.runs[id_] = helper
        self.live[id_] = helper
        tokens = admitted.grant.tokens.value if admitted.grant else None
        self.feed.emit(events.RunStarted(helper.name, above.name, title, tokens))
        return above.jobs.add(helper, parent.call)

    def end(self, run: Run, ending: Ending) -> None:
        """End a run and its descendants, if it has not ended yet."""
        if run.has_ended:
            return
        descendants = list(run.live_descendants())
        for descendant in descendants:
            self._end_one(descendant, Stopped(descendant.findings(), "its parent ended"))
        self._end_one(run, ending)
        self.spender.end_payers([one.payer for one in (*descendants, run)])

    def stop(self, run: Run, reason: str) -> None:
        """End a run with what it has found, and interrupt its task."""
        self._interrupt(run, Stopped(run.findings(), reason))

    def fail(self, run: Run, code: str, reason: str) -> None:
        self._interrupt(run, Failed(run.findings(), reason, code))

    def _interrupt(self, run: Run, ending: Ending) -> None:
        if run is self.root:
            self.spender.pauses.close("stop")
        self.end(run, ending)
        run.scope.cancel()

    def _end_one(self, run: Run, ending: Ending) -> None:
        if isinstance(run.phase, Closing) and not isinstance(ending, Done):
            ending = replace(ending, ran_out=True)
        run.end(ending)
        del self.live[run.id]
        self.approvals.forget(run.id)
        for text in run.record.mail:
            self.notes.add(f"{run.name} ended before it read your message: {one_line(text, 80)}")
        if run.parent:
            self.feed.emit(events.RunEnded(run.name, ending.state, ending.reason))

    # As its spender's work

    @property
    def is_watched(self) -> bool:
        return self.record.attended or self.record.tied

    @property
    def is_resumed(self) -> bool:
        return self.resumed.is_set()

    def progress(self) -> Progress:
        return progress_of(
            list(self.runs.values()),
            self.spender,
            root_is_script=self.is_script(self.root),
            is_priced=all(model.price for model in self.record.models.values()),
        )

    def stop_at_pause(self) -> None:
        self.stop(self.root, "stopped")

    def fail_for_budget(self, message: str) -> None:
        self.fail(self.root, "budget", message)


def erase_past_trees(store: Store, session: int) -> None:
    """Of a session that is deleted. All that was said goes, and what receipts need stays."""
    for tree in store.owned_by("trees", session, TreeRecord):
        blank = replace(
            tree, stage=Begun(), files_changed=[], environment={}, sandbox=SandboxConfig()
        )
        store.put("trees", tree.id, session, blank)
        for run in store.owned_by("runs", tree.id, RunRecord):
            bare = RunRecord(
                id=run.id, parent=run.parent, title="(deleted)", model=run.model, phase=Erased()
            )
            store.put("runs", run.id, tree.id, bare)
