"""A session's events as blocks.

History is read backwards, a page at a time. A tool call or a tree can straddle two pages, so after
each page all that has been read is told again from its start.
"""

from functools import partial

from outlay.display import cards, text
from outlay.tui import blocks
from outlay.tui.blocks import Block, Speech
from outlay_protocol import events
from outlay_protocol.events import Event
from outlay_protocol.status import RunState

_OUTCOMES = {
    **{str(choice): words for choice, words in cards.CHOICES.items()},
    **cards.APPROVAL_CHOICES,
    "withdrawn": "Withdrawn, as nothing waits for it now",
    "timed_out": "Timed out",
}


class History:
    def __init__(self) -> None:
        self.unread = 0  # how many events are older than those that were read
        self.prepended = 0  # how many blocks older pages have put in front
        self.roots: set[str] = set()
        self._entries: list[Event | Block] = []
        self.queued: dict[str, str] = {}  # the title of each prompt that was seen to wait its turn
        self._speech: Speech | None = None
        self._speaker = ""
        self._start_over()

    def _start_over(self) -> None:
        self._told: list[Block] = []
        self._calls: dict[str, tuple[events.ToolStarted, Block]] = {}
        self._asked: dict[str, str] = {}
        self._helpers: tuple[Block, list[str]] | None = None
        self._last_reply = ""
        self._started: set[str] = set()

    @property
    def blocks(self) -> list[Block]:
        return [*self._told, self._speech] if self._speech else self._told

    def hear(self, event: Event) -> None:
        match event:
            case events.StatusUpdate(status):
                self.queued |= {one.id: one.title for one in status.queued}
                return
            case events.TextDelta(run, offset, more):
                self._speaker = run
                if offset == 0 or self._speech is None:
                    self._speech = Speech()
                self._speech.text += more
                return
            case events.TreeStarted(run):
                self.roots.add(run)
            case events.Replied():
                self._speech = None
            case events.TreeEnded(self._speaker, state) if self._speech:
                if state != "done":  # what it had said is stored nowhere else
                    self.add(self._speech)
                self._speech = None
        if self._matters(event):
            self.add(event)

    def add(self, entry: Event | Block) -> None:
        self._entries.append(entry)
        self._tell(entry)

    def prepend(self, page: list[Event], unread: int) -> None:
        """Any event's tree is the live one, or ends in this page or a later one."""
        self.unread = unread
        self.roots |= {event.run for event in page if isinstance(event, events.TreeEnded)}
        before = len(self._told)
        self._entries[:0] = [event for event in page if self._matters(event)]
        self._start_over()
        for entry in self._entries:
            self._tell(entry)
        self.prepended += len(self._told) - before

    def _matters(self, event: Event) -> bool:
        """Helpers are in the tree. Here they appear only when they start, or change a file."""
        match event:
            case events.ToolEnded(diff=str()):
                return True
            case events.ToolStarted() | events.ToolEnded() | events.Retrying():
                return event.run in self.roots
            case events.RunStarted():
                return event.parent in self.roots
        return True

    def _tell(self, entry: Event | Block) -> None:
        match entry:
            case Block():
                self._told.append(entry)
            case events.TreeStarted(run, prompt):
                self._started.add(run)
                self._last_reply = ""
                self._told.append(blocks.prompt(prompt))
            case events.Replied(_, words):
                self._last_reply = words
                self._told.append(blocks.reply(words))
            case events.ToolStarted(_, call, tool, summary):
                self._calls[call] = entry, self._step("running", tool, summary)
            case events.ToolEnded():
                self._end_call(entry)
            case events.RunStarted(title=title):
                self._add_helper(title)
            case events.TreeEnded(run, "stopped") if self._never_started(run):
                self._remark(cards.dropped(self.queued.get(run)))
            case events.TreeEnded():
                self._end_tree(entry)
            case events.ApprovalAsked(approval):
                self._asked[approval.id] = approval.summary
            case events.ApprovalClosed(approval, outcome):
                asked = self._asked.pop(approval, approval)
                self._remark(f"{_OUTCOMES.get(outcome, outcome)}: {asked}")
            case events.Paused(pause):
                limits = "; ".join(limit.text for limit in pause.limits)
                self._remark(f"Paused. {limits}")
            case events.PauseClosed(_, outcome, raises):
                parts = _OUTCOMES.get(outcome, outcome), cards.raises(raises)
                self._remark(": ".join(filter(None, parts)))
            case events.Retrying():
                self._remark(cards.retrying(entry), "yellow")
            case events.BudgetChanged(words):
                self._remark(f"Limits set: {words}")
            case events.ScriptLogged(_, words):
                self._told.append(blocks.remark(words))
            case events.Noted(words):
                self._told.append(blocks.remark(f"Note: {words}", "yellow"))

    def _never_started(self, root: str) -> bool:
        """Before any start is told, a tree's own may be on a page that has not been read."""
        return root not in self._started and bool(self._started or root in self.queued)

    def _remark(self, words: str, style: str = "dim") -> None:
        self._told.append(blocks.remark(text.one_line(words), style))

    def _step(
        self, state: RunState, name: str, summary: str, ended: events.ToolEnded | None = None
    ) -> Block:
        draw = partial(blocks.step, state, name, summary, ended)
        self._told.append(Block(draw, tight=True, fold=blocks.LONG_FOLD))
        return self._told[-1]

    def _end_call(self, ended: events.ToolEnded) -> None:
        state: RunState = "failed" if ended.error else "done"
        if ended.call in self._calls:
            started, block = self._calls.pop(ended.call)
            block.redraw(partial(blocks.step, state, started.tool, started.summary, ended))
            if ended.output:
                block.fold = blocks.OUTPUT_FOLD
        elif ended.diff:
            self._step(state, ended.run, "changed a file", ended)

    def _add_helper(self, title: str) -> None:
        """Helpers that start together share a block."""
        if self._helpers is None or self._helpers[0] is not self._told[-1]:
            self._helpers = Block(str, tight=True), []
            self._told.append(self._helpers[0])
        block, titles = self._helpers
        titles.append(title)
        block.redraw(partial(blocks.helpers, titles))

    def _end_tree(self, ended: events.TreeEnded) -> None:
        for call, (started, block) in list(self._calls.items()):
            if started.run == ended.run:
                block.redraw(partial(blocks.step, "stopped", started.tool, started.summary))
                del self._calls[call]
        if ended.answer and ended.answer != self._last_reply:
            self._told.append(blocks.reply(ended.answer))
        if ended.error:
            self._told.append(blocks.remark(f"Error: {ended.error}", "red"))
        elif ended.state != "done":
            self._remark(f"{ended.state.capitalize()}.")
