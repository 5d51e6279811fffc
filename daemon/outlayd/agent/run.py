"""One agent working on one task. `Run` is the only writer of its record, and saves each change.

Its phase changes only by the moves below. Any other raises IllegalMove.

    Working ⇄ AskingInFull        ask_in_full, work
    either  ⇄ Compacting          compact, finish_compacting
    any of those → Closing        close
    any of those → an ending      end
"""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from outlayd.agent.jobs import Jobs
from outlayd.agent.records import (
    AskingInFull,
    Closing,
    Compacting,
    CutShort,
    Done,
    Ending,
    Erased,
    Failed,
    Phase,
    RunRecord,
    Stopped,
    Working,
)
from outlayd.conversation.conversation import Conversation
from outlayd.ids import name_of
from outlayd.metering.payer import Payer
from outlayd.providers.messages import Reply, ToolResults
from outlayd.providers.models import Model
from outlayd.store.store import Store
from outlayd.text import clip

FINDINGS_CHARS_MAX = 24_000
LAST_RESULTS_CHARS_MAX = 1500

_ENDINGS = (Done, CutShort, Stopped, Failed)
_MOVES: dict[type[Phase], tuple[type[Phase], ...]] = {
    Working: (AskingInFull, Compacting, Closing, *_ENDINGS),
    AskingInFull: (Working, AskingInFull, Compacting, Closing, *_ENDINGS),
    Compacting: (Working, AskingInFull, Compacting, Closing, *_ENDINGS),
    Closing: _ENDINGS,
    **dict.fromkeys((*_ENDINGS, Erased), ()),
}


class IllegalMove(Exception):
    """A bug: a run was asked to go to a phase that cannot follow its own."""


class Run:
    def __init__(
        self,
        record: RunRecord,
        parent: "Run | None",
        payer: Payer,
        model: Model,
        tree: int,
        store: Store,
    ) -> None:
        self.record = record
        self.id = record.id
        self.name = name_of("run", record.id)
        self.parent = parent
        self.payer = payer
        self.model = model
        self.jobs: Jobs[Run] = Jobs()
        self.scope = trio.CancelScope()  # round its task
        self._tree = tree
        self._store = store
        self._in_hand: Conversation | None = None

    @property
    def phase(self) -> Phase:
        return self.record.phase

    @property
    def has_ended(self) -> bool:
        return isinstance(self.record.phase, _ENDINGS)

    # Moves

    def work(self) -> None:
        self._move_to(Working())

    def ask_in_full(self) -> None:
        self._move_to(AskingInFull())

    def compact(self, overflows: int) -> None:
        phase = self.phase
        asks_in_full = (
            phase.asks_in_full if isinstance(phase, Compacting) else phase == AskingInFull()
        )
        self._move_to(Compacting(overflows, asks_in_full))

    def finish_compacting(self) -> None:
        asks_in_full = isinstance(self.phase, Compacting) and self.phase.asks_in_full
        self._move_to(AskingInFull() if asks_in_full else Working())

    def close(self, reason: str) -> None:
        self._move_to(Closing(reason))

    def end(self, ending: Ending) -> None:
        """Only `Tree` calls this, as it also ends what the run holds."""
        self._move_to(ending)
        self.record.said = ""
        if self.parent:
            self.parent.jobs.count_ending()

    def _move_to(self, phase: Phase) -> None:
        if type(phase) not in _MOVES[type(self.phase)]:
            raise IllegalMove(f"{self.name} cannot go from {self.phase} to {phase}")
        self.record.phase = phase
        self.save()

    # The rest of its record

    def remember_words(self, text: str) -> None:
        self.record.said = text
        self.save()

    def remember_size(self, context_tokens: int) -> None:
        self.record.context_tokens = context_tokens
        self.save()

    def count_bad_answer(self) -> int:
        self.record.bad_answers += 1
        self.save()
        return self.record.bad_answers

    def deliver(self, message: str) -> None:
        self.record.mail.append(message)
        self.save()

    def take_mail(self) -> list[str]:
        mail = self.record.mail
        if mail:
            self.record.mail = []
            self.save()
        return list(mail)

    def save(self) -> None:
        self._store.put("runs", self.id, self._tree, self.record)

    # What it has to show

    @contextmanager
    def holding(self, conversation: Conversation) -> Iterator[None]:
        """Its conversation is in memory only while its task works on it."""
        self._in_hand = conversation
        try:
            yield
        finally:
            self._in_hand = None

    @property
    def conversation_in_hand(self) -> Conversation | None:
        return self._in_hand

    def live_descendants(self) -> Iterator["Run"]:
        """Each comes before its parent."""
        for helper in self.jobs.workers:
            if not helper.has_ended:
                yield from helper.live_descendants()
                yield helper

    def findings(self) -> str:
        """What it can show without another model call."""
        if ending := self.record.ending:
            return ending.text
        parts = [self.record.said, self._last_results()]
        share = max(200, FINDINGS_CHARS_MAX // max(1, len(self.jobs)))
        for helper in self.jobs.workers:
            if found := helper.findings():
                state = "finished" if isinstance(helper.phase, Done | CutShort) else "unfinished"
                parts.append(f"From {helper.record.title} ({state}):\n{clip(found, share)}")
        return "\n\n".join(part for part in parts if part)

    def _last_results(self) -> str:
        conversation = self._in_hand
        match conversation.tail if conversation and conversation.has_reply_to_task else []:
            case [Reply(tool_calls=calls), ToolResults(results), *_]:
                seen = [
                    f"{call.name} {clip(call.arguments, 200)} gave:\n{result.text}"
                    for call, result in zip(calls, results, strict=True)
                    if call.name not in ("delegate", "budget") and not result.is_error
                ]
                return clip("\n".join(seen), LAST_RESULTS_CHARS_MAX)
        return ""
