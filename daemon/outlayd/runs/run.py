"""One agent working on one brief: its stored record, and what it is doing now."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import trio

from outlayd.budget.accounts import Cost, Grant
from outlayd.budget.members import RunBudget
from outlayd.budget.requests import Outcome, Request
from outlayd.providers.messages import Reply, ToolResults
from outlayd.providers.models import Model
from outlayd.runs.conversation import Conversation
from outlayd.runs.records import RunRecord, name_of
from outlayd.runs.text import clip

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree

Wait = Literal[
    "queue",
    "client",
    "start",
    "model",
    "tool",
    "script",
    "helpers",
    "sleep",
    "retry",
    "key",
    "approval",
]
# Of `Run.waiting_for`, which is also None, or what the ledger says: slot, budget or pause.
WORKING = ("model", "tool", "script")  # the tree's clock runs
BETWEEN_STEPS = (None, "start", "script")  # it has yet to show what it will ask for next
AT_REST = ("helpers", "pause", "budget", "approval", "key", "sleep")  # it may wait for days

FINDINGS_CHARS_MAX = 24_000
LAST_RESULTS_CHARS_MAX = 1500


class Run:
    budget: RunBudget  # from when its tree is live

    def __init__(self, tree: "Tree", record: RunRecord, parent: "Run | None") -> None:
        self.tree, self.host, self.record, self.parent = tree, tree.host, record, parent
        self.name = name_of("run", record.id)
        self.grant = self.host.ledger.account(record.grant, Grant) if record.grant else None
        self.children: dict[tuple[int, ...], Run] = {}
        self.live_children = 0
        self.scope = trio.CancelScope()
        self.conversation: Conversation | None = None  # while it is being driven
        self.request: Request | None = None
        self.unstarted: Sequence[str] = ()  # the arguments of delegations that are yet to start
        self._wait: Wait | None = None
        self.detail: str | None = None
        if parent:
            parent.children[record.call] = self
            parent.live_children += not self.ended

    @property
    def ended(self) -> bool:
        return self.record.ending is not None

    @property
    def is_script(self) -> bool:
        return self.tree.record.script is not None and not self.parent

    @property
    def model(self) -> Model:
        return self.tree.record.models[self.record.model]

    @property
    def talk(self) -> Conversation:
        """The conversation of a run that is being driven."""
        assert self.conversation is not None
        return self.conversation

    @property
    def tool_names(self) -> list[str]:
        """A conversation keeps listing tools that a later prompt has taken away."""
        allowed = self.tree.toolbox.allowed
        return [tool.name for tool in self.talk.prefix.tools if tool.name in allowed]

    @property
    def waiting_for(self) -> str | None:
        """None from the moment that its wait is over, even if its task has yet to wake."""
        if self.request and self.request.outcome is None:
            return self.host.ledger.rules.waiting_for(self.request)
        return None if self._wait == "helpers" and not self.live_children else self._wait

    def open_conversation(self) -> Conversation:
        """An empty one. A helper's is its own, and a root's is its session's."""
        id_ = self.record.id if self.parent else -self.tree.record.session
        self.conversation = Conversation(self.host, id_, self.host.ledger.quoter(self.model))
        return self.conversation

    def save(self) -> None:
        self.host.store.put("runs", self.record.id, self.tree.record.id, self.record)

    def spent(self, cost: Cost) -> None:
        self.record.tokens += cost.tokens
        self.record.nanos += cost.nanos
        self.save()

    async def ask(self, request: Request) -> Outcome:
        self.request = request
        self.tree.changed()
        try:
            return await self.host.ledger.ask(request)
        finally:
            self.request = None

    @contextmanager
    def waiting(self, wait: Wait, detail: str | None = None) -> Iterator[None]:
        """Say what it waits for. Some waits count as the tree's working time."""
        before = (self._wait, self.detail)
        work = (wait in WORKING) - (self._wait in WORKING)  # a tool may stop to ask the person
        self._wait = wait
        self.detail = detail
        if work:
            self.tree.count_work(work)
        self.tree.changed()
        try:
            yield
        finally:
            self._wait, self.detail = before
            if work:
                self.tree.count_work(-work)
            self.tree.changed()

    def wait_is_over(self) -> None:
        """Said by whoever ends the wait, lest the tree seem to be at rest until the task wakes."""
        self._wait = "start"

    def descendants(self) -> Iterator["Run"]:
        """The live ones, each before its parent."""
        for child in self.children.values():
            if not child.ended:
                yield from child.descendants()
                yield child

    def findings(self) -> str:
        """What it has to show without another model call."""
        if self.ended:
            return self.record.answer or ""
        parts = [self.record.said, self._last_results()]
        share = max(200, FINDINGS_CHARS_MAX // max(1, len(self.children)))
        for child in self.children.values():
            if found := child.findings():
                state = "finished" if child.record.ending == "done" else "unfinished"
                parts.append(f"From {child.record.title} ({state}):\n{clip(found, share)}")
        return "\n\n".join(part for part in parts if part)

    def _last_results(self) -> str:
        talk = self.conversation
        match talk.tail if talk and talk.step > talk.prompted_at else []:
            case [Reply(tool_calls=calls), ToolResults(results), *_]:
                seen = [
                    f"{call.name} {clip(call.arguments, 200)} gave:\n{result.text}"
                    for call, result in zip(calls, results, strict=True)
                    if call.name not in ("delegate", "budget") and not result.is_error
                ]
                return clip("\n".join(seen), LAST_RESULTS_CHARS_MAX)
        return ""
