"""A conversation in memory: the fold of its stored entries.

Old messages are kept only as the bytes that a request needs, so a turn's work does not grow with
history. Adding an entry and reading one back after a restart are the same code.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from outlayd.ledger.quotes import Quoter
from outlayd.providers import requests
from outlayd.providers.messages import Message, Prefix, Reply, ToolResult, ToolResults, UserMessage
from outlayd.runs.entries import (
    SUMMARY_START,
    Entry,
    Finished,
    Intent,
    Note,
    Opening,
    Place,
    Prompt,
    Revision,
    Summary,
    decode_entries,
)
from outlayd.runs.host import Host
from outlayd.scripts.journal import Settled

FRAMING_TOKENS = 64  # what a server may add to messages beyond a measured request
BYTES_PER_TOKEN = 3  # for an estimate only: a bound counts a token for every byte
RECENT_RESULTS = 32
UNCHANGED = Revision(0, ())


class Size(NamedTuple):
    bound: int
    estimate: int


def opening_size(quoter: Quoter, prefix: Prefix, item_bytes: int) -> Size:
    model = quoter.model
    size = len(requests.body(model, prefix, (), model.max_output_tokens, True)) + item_bytes
    return Size(size + quoter.experience.overhead, size // BYTES_PER_TOKEN)


class Conversation:
    def __init__(self, host: Host, id_: int, quoter: Quoter) -> None:
        self._host, self._id, self.quoter = host, id_, quoter
        self.length = 0  # in entries
        self.prefix_name, self.prefix = "", Prefix("", ())
        self.task = ""  # the latest prompt
        self.prompted_at = 0  # the entry that holds it
        self.tail: list[Message] = []  # the last reply, and what follows it
        self.step = 0  # the entry that holds the last reply
        self.finished: dict[int, ToolResult] = {}  # of the last reply's calls, until all are
        self.intent: Place = ()  # the last reply's latest write or command
        self.journals: dict[int, list[Settled]] = {}  # of its unfinished scripts
        self.seen: dict[str, str] = {}
        self.repeats = 0  # steps in a row whose calls and results had all been seen before
        self._items: list[bytes] = []
        self._measured: list[tuple[int, int]] = []  # how many items made how many tokens
        self._recent: deque[int] = deque(maxlen=RECENT_RESULTS)

    def load(self, opening: Opening | None = None) -> None:
        """Read what is stored. A new `opening` is added if it has a tool that is new or changed."""
        entries = self.stored()
        self.length = self._host.store.count_entries(self._id) - len(entries)
        openings = [entry for entry in entries if isinstance(entry, Opening | Summary)]
        if opening and openings and self._tools(opening) <= self._tools(openings[-1]):
            opening = None
        current = opening or (openings[-1] if openings else None)
        outdated = True
        for entry in entries:
            outdated = outdated and entry is not current
            if outdated and isinstance(entry, Reply):
                # Signed thinking and measured sizes hold only under the prefix that made them.
                entry = Reply(entry.model, entry.text, entry.tool_calls)
            self._fold(entry)
        if opening:
            self.add(opening)

    def stored(self) -> list[Entry]:
        """As of the last commit, from the last summary on."""
        return decode_entries(self._host.store.entries(self._id, from_last=SUMMARY_START))

    def add(self, entry: Entry) -> None:
        self._host.store.append_entry(self._id, entry)
        self._fold(entry)

    def revise(self, revision: Revision) -> None:
        """Results are stored a second time only if they were trimmed."""
        note = revision.messages[-1].note
        *rest, last = self.tail[-revision.drop :]
        self.add(Note(note) if revision.messages == (*rest, replace(last, note=note)) else revision)

    @property
    def unanswered(self) -> Reply | None:
        """The last message, if it is a reply whose tool calls lack results."""
        last = self.tail[-1] if self.tail else None
        return last if isinstance(last, Reply) and last.tool_calls else None

    @property
    def has_reply(self) -> bool:
        return isinstance(self.tail[0], Reply)

    @property
    def measured_tokens(self) -> int:
        """The last request that the model took, with its reply."""
        return self._measured[-1][1] if self._measured else 0

    def size(self, revision: Revision = UNCHANGED) -> Size:
        """The input tokens of the next request."""
        kept = len(self._items) - revision.drop
        added = sum(len(self._encode(message)) + 1 for message in revision.messages)
        for count, tokens in reversed(self._measured):
            if count <= kept:
                added += _bytes(self._items[count:kept])
                return Size(tokens + added + FRAMING_TOKENS, tokens + added // BYTES_PER_TOKEN)
        return opening_size(self.quoter, self.prefix, added + _bytes(self._items[:kept]))

    def body(self, output_tokens: int, *, tools_off: bool) -> bytes:
        return requests.body(self.quoter.model, self.prefix, self._items, output_tokens, tools_off)

    def _tools(self, opening: Opening | Summary) -> set[tuple[str, str]]:
        tools = self._host.stored_prefix(opening.prefix).tools
        return {(tool.name, tool.description) for tool in tools}

    def _fold(self, entry: Entry) -> None:
        self.length += 1
        match entry:
            case Reply():
                self._fold_reply(entry)
            case Finished(index, result, seen):
                self.finished[index] = result
                self.journals.pop(index, None)
                if seen:
                    self.seen[seen[0]] = seen[1]
                self._fold_results()
            case Note(text):
                self._revise(1, [replace(self.tail[-1], note=text)])
            case Opening(prefix):
                self._open_with(prefix)
            case Prompt(text):
                self.task, self.repeats, self.prompted_at = text, 0, self.length
                self._revise(0, [UserMessage(text)])
            case UserMessage():
                self._revise(0, [entry])
            case Intent(place):
                self.intent = place
            case Settled(index):
                self.journals.setdefault(index, []).append(entry)
            case Revision(drop, messages):
                self._revise(drop, messages)
            case Summary(text, prefix, task):
                self._open_with(prefix)
                self.task, self.seen = task, {}
                self._revise(len(self._items), [UserMessage(text)])

    def _open_with(self, prefix: str) -> None:
        self.prefix_name, self.prefix = prefix, self._host.stored_prefix(prefix)

    def _fold_reply(self, reply: Reply) -> None:
        self.step, self.tail, self.intent = self.length, [], ()
        self._revise(0, [reply])
        if reply.usage and reply.model == self.quoter.model.name:
            count = len(self._items)
            self._measured = [(count - 1, reply.usage.input), (count, reply.usage.tokens)]

    def _fold_results(self) -> None:
        reply = self.unanswered
        if not reply or len(self.finished) < len(reply.tool_calls):
            return
        results = tuple(result for _, result in sorted(self.finished.items()))
        self.finished = {}
        self._revise(0, [ToolResults(results)])
        pairs = zip(reply.tool_calls, results, strict=True)
        marks = {hash((call.name, call.arguments, result.text)) for call, result in pairs}
        new = marks.difference(self._recent)
        self._recent.extend(new)
        self.repeats = 0 if new else self.repeats + 1

    def _revise(self, drop: int, messages: Sequence[Message]) -> None:
        if drop:
            del self._items[-drop:], self.tail[-drop:]
            self._measured = [mark for mark in self._measured if mark[0] <= len(self._items)]
        self._items += map(self._encode, messages)
        self.tail += messages

    def _encode(self, message: Message) -> bytes:
        return requests.encode(self.quoter.model, message)


def _bytes(items: list[bytes]) -> int:
    return sum(map(len, items)) + len(items)
