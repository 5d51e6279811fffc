"""A conversation in memory: the fold of its stored entries.

Adding an entry and reading one back after a restart are the same code, `_fold`. Old messages are
kept only as the bytes that a request needs, so a turn's work does not grow with history.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from outlayd.conversation.entries import (
    Entry,
    Finished,
    Intent,
    Note,
    Opening,
    Place,
    Prompt,
    Revision,
    Summary,
)
from outlayd.providers import requests
from outlayd.providers.messages import Message, Prefix, Reply, ToolResult, ToolResults, UserMessage
from outlayd.providers.models import Model
from outlayd.providers.requests import Counted, Size
from outlayd.scripts.journal import Settled

RECENT_RESULTS = 32
UNCHANGED = Revision(0, ())


class Log(Protocol):
    """Where a conversation's entries are kept."""

    def append(self, entry: Entry) -> None: ...

    def prefix(self, name: str) -> Prefix: ...


class _Count(NamedTuple):
    """The provider counted so many tokens in the first so many messages."""

    messages: int
    tokens: int
    wrapping_bytes: int = 0  # round a reply's tool calls, once it is sent back with their results


class Conversation:
    def __init__(self, model: Model, log: Log, opening: Opening | Summary, length: int) -> None:
        """It has `length` entries before those that are yet to be folded into it."""
        self.model = model
        self._log = log
        self.length = length
        self.prefix_name = opening.prefix
        self.prefix = log.prefix(opening.prefix)
        self.task = ""  # the latest prompt
        self.tail: list[Message] = []  # the last reply, and what follows it
        self.step = 0  # how many entries there are up to the last reply
        self.has_reply_to_task = False
        self.finished: dict[int, ToolResult] = {}  # of the last reply's calls, until all are
        self.intent: Place | None = None  # the last reply's latest write or command
        self.journals: dict[int, list[Settled]] = {}  # of its unfinished scripts
        self.seen: dict[str, str] = {}
        self.repeats = 0  # steps in a row whose calls and results had all been seen before
        self._encoded: list[bytes] = []
        self._counts: list[_Count] = []
        self._recent: deque[int] = deque(maxlen=RECENT_RESULTS)

    @classmethod
    def begin(cls, model: Model, log: Log, opening: Opening) -> "Conversation":
        conversation = cls(model, log, opening, length=0)
        conversation.add(opening)
        return conversation

    @classmethod
    def restore(
        cls,
        model: Model,
        log: Log,
        entries: list[Entry],
        length: int,
        wanted: Opening | None = None,
    ) -> "Conversation":
        """From the last `entries` of `length`, which begin with an opening or a summary.

        The `wanted` opening is added if it has a tool that is new or has changed.
        """
        current = [entry for entry in entries if isinstance(entry, Opening | Summary)][-1]
        if wanted and not _tools(log.prefix(wanted.prefix)) <= _tools(log.prefix(current.prefix)):
            current = wanted
        conversation = cls(model, log, current, length - len(entries))
        is_outdated = True
        for entry in entries:
            is_outdated = is_outdated and entry is not current
            if is_outdated and isinstance(entry, Reply):
                # Signed thinking and counted sizes hold only under the prefix that made them.
                entry = Reply(entry.model, entry.text, entry.tool_calls)
            conversation._fold(entry)
        if current is wanted:
            conversation.add(current)
        return conversation

    def add(self, entry: Entry) -> None:
        self._log.append(entry)
        self._fold(entry)

    def revise(self, revision: Revision) -> None:
        """Results are stored a second time only if they were trimmed."""
        note = revision.messages[-1].note
        *rest, last = self.tail[-revision.drop :]
        is_only_a_note = revision.messages == (*rest, replace(last, note=note))
        self.add(Note(note) if is_only_a_note else revision)

    def journal(self, index: int) -> list[Settled]:
        """Of the script that is the last reply's call `index`. It grows as entries are added."""
        return self.journals.setdefault(index, [])

    @property
    def unanswered(self) -> Reply | None:
        """The last message, if it is a reply whose tool calls lack results."""
        last = self.tail[-1] if self.tail else None
        return last if isinstance(last, Reply) and last.tool_calls else None

    @property
    def has_reply(self) -> bool:
        return isinstance(self.tail[0], Reply)

    @property
    def counted_tokens(self) -> int:
        """How much of it this model is known to take: its last request, with the reply."""
        return self._counts[-1].tokens if self._counts else 0

    def size(self, revision: Revision = UNCHANGED, spare_bytes: int = 0) -> Size:
        """Of the next request. `spare_bytes` allows for words that are yet to be written."""
        kept = len(self._encoded) - revision.drop
        added_bytes = sum(len(self._encode(message)) + 1 for message in revision.messages)
        for count in reversed(self._counts):
            if count.messages <= kept:
                new_bytes = added_bytes + _joined_bytes(self._encoded[count.messages : kept])
                wrapping_bytes = count.wrapping_bytes if new_bytes else 0
                return Counted(count.tokens, new_bytes, spare_bytes + wrapping_bytes)
        message_bytes = added_bytes + _joined_bytes(self._encoded[:kept])
        return requests.first_size(self.model, self.prefix, message_bytes, spare_bytes)

    def body(self, output_tokens: int, *, tools_off: bool) -> bytes:
        return requests.body(self.model, self.prefix, self._encoded, output_tokens, tools_off)

    def _fold(self, entry: Entry) -> None:
        self.length += 1
        match entry:
            case Reply():
                self._fold_reply(entry)
            case Finished(index, result, seen):
                self.finished[index] = result
                self.journals.pop(index, None)
                if seen:
                    self.seen.update([seen])
                self._fold_results()
            case Note(text):
                self._replace_last(1, [replace(self.tail[-1], note=text)])
            case Opening(prefix):
                self._use_prefix(prefix)
            case Prompt(text):
                self.task = text
                self.repeats = 0
                self.has_reply_to_task = False
                self._append([UserMessage(text)])
            case UserMessage():
                self._append([entry])
            case Intent(place):
                self.intent = place
            case Settled(index):
                self.journal(index).append(entry)
            case Revision(drop, messages):
                self._replace_last(drop, messages)
            case Summary(text, prefix, task):
                self._use_prefix(prefix)
                self.task = task
                self.seen = {}
                self._replace_last(len(self._encoded), [UserMessage(text)])

    def _use_prefix(self, name: str) -> None:
        self.prefix_name = name
        self.prefix = self._log.prefix(name)

    def _fold_reply(self, reply: Reply) -> None:
        self.step = self.length
        self.has_reply_to_task = True
        self.intent = None
        self.tail = []
        self._append([reply])
        if reply.usage and reply.model == self.model.name:
            messages = len(self._encoded)
            self._counts = [
                _Count(messages - 1, reply.usage.input),
                _Count(messages, reply.usage.tokens, requests.wrapping_bytes(reply)),
            ]

    def _fold_results(self) -> None:
        reply = self.unanswered
        if not reply or len(self.finished) < len(reply.tool_calls):
            return
        results = tuple(result for _, result in sorted(self.finished.items()))
        self.finished = {}
        self._append([ToolResults(results)])
        pairs = zip(reply.tool_calls, results, strict=True)
        marks = {hash((call.name, call.arguments, result.text)) for call, result in pairs}
        new = marks.difference(self._recent)
        self._recent.extend(new)
        self.repeats = 0 if new else self.repeats + 1

    def _replace_last(self, count: int, messages: Sequence[Message]) -> None:
        if count:
            del self._encoded[-count:]
            del self.tail[-count:]
            self._counts = [one for one in self._counts if one.messages <= len(self._encoded)]
        self._append(messages)

    def _append(self, messages: Sequence[Message]) -> None:
        self._encoded += map(self._encode, messages)
        self.tail += messages

    def _encode(self, message: Message) -> bytes:
        return requests.encode(self.model, message)


def _tools(prefix: Prefix) -> set[tuple[str, str]]:
    return {(tool.name, tool.description) for tool in prefix.tools}


def _joined_bytes(items: list[bytes]) -> int:
    return sum(map(len, items)) + len(items)
