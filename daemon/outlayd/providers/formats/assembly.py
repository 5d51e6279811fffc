"""What the formats share in reading a stream.

A stream is a reply only if the server said why it stopped, and reported no error. Its usage counts
only if it is final: the running total of a cut stream says nothing of what came after.
"""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

import msgspec
from msgspec import Raw

from outlayd.providers.formats import errors
from outlayd.providers.formats.encoding import to_json, well_formed
from outlayd.providers.formats.sse import EventSplitter, EventTooLarge
from outlayd.providers.formats.usage import Tally
from outlayd.providers.messages import Failure, Reply, ToolCall, Usage
from outlayd.providers.models import Model

T = TypeVar("T")
Stop = Literal["clean", "length", "refused"]

REPLY_CHARS_MAX = 8 << 20
PART_CHARS = 1024  # what a block or a call counts as, so that their number is bounded too
ENTRY_CHARS = 64  # likewise for an index or a field
NESTING_MAX = 100  # of what is replayed, which must decode again however deep the stack is then


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        # The standard library also reads NaN, raw control characters and half a surrogate pair.
        loose = json.loads(data.decode(errors="replace"), strict=False)
        event: T = msgspec.convert(loose, decoder.type)
        return event


def arguments_text(arguments: object) -> str:
    """Some servers send a call's arguments parsed."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return to_json(arguments).decode()


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _check_nesting(value: dict[str, object]) -> None:
    level: list[Iterable[object]] = [value]
    for _ in range(NESTING_MAX):
        groups = (one.values() if isinstance(one, dict) else one for one in level)
        level = [inner for group in groups for inner in group if isinstance(inner, dict | list)]
        if not level:
            return
    raise RecursionError


class Assembly(ABC):
    """Bytes in, a reply or a failure out. No input makes it raise."""

    stops: Mapping[str, Stop]  # a stop reason that is not here is a failure
    input_includes_cache = True

    def __init__(self, model: Model, request: bytes) -> None:
        self.model = model
        self._request = request
        self.done = False  # nothing more is to come
        self.size = 0  # grows with the reply, and not with keep-alives
        self.began = False  # an event has arrived
        self._splitter = EventSplitter()
        self._text: list[str] = []
        self._half = ""  # of a surrogate pair, not shown until the other half comes
        self._tally = Tally(input_includes_cache=self.input_includes_cache)
        self._usage_is_final = False
        self._stop_reason: str | None = None
        self._error: object = None
        self._fault: str | None = None

    @abstractmethod
    def _event(self, data: bytes) -> None: ...

    @abstractmethod
    def _calls(self) -> Iterable[tuple[str, str, str]]:
        """Each tool call's id, name and arguments, as they came."""

    @abstractmethod
    def _native(self, calls: tuple[ToolCall, ...]) -> dict[str, object] | None:
        """What must be replayed and is not in the text or the calls."""

    @property
    def stopped(self) -> bool:
        """Whether the model has finished, though its usage may be still to come."""
        return self._stop_reason is not None or self._error is not None

    def feed(self, chunk: bytes) -> str:
        """Takes the next bytes, and gives the visible text that they add."""
        if self.done:
            return ""
        known = len(self._text)
        try:
            for data in filter(None, self._splitter.feed(chunk)):
                self.began = True
                if data == b"[DONE]":
                    self._end_marker()
                else:
                    self._event(data)
                if self.size > REPLY_CHARS_MAX:
                    raise EventTooLarge
                if self.done:
                    break
        except EventTooLarge:
            self._give_up("the reply is too large")
        except (ValueError, RecursionError):
            self._give_up(f"the reply has an event that is not valid {self.model.api}")
        text = self._half + "".join(self._text[known:])
        self._half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        return well_formed(text.removesuffix(self._half))

    def outcome(self, cut_short: str = "the reply ended early") -> Reply | Failure:
        """What the stream came to. `cut_short` is the message if it never stopped properly."""
        if not self.done:
            self.feed(b"\n\n")  # some servers end without the last blank line
            if self.size <= REPLY_CHARS_MAX:
                self._fault = None  # what is left of a cut event is no news
        usage = self._tally.usage(generated=self.size > 0) if self._usage_is_final else None
        if self._error is not None:
            return errors.from_stream(self.model, self._error, usage)
        if self._fault or self._stop_reason is None:
            return Failure("transient", f"{self.model.name}: {self._fault or cut_short}", usage)
        stop = self.stops.get(self._stop_reason.lower())
        if stop is None:
            said = {"message": f"it stopped with `{self._stop_reason}`", "code": self._stop_reason}
            return errors.from_stream(self.model, said, usage)
        try:
            return self._reply(stop, usage)
        except RecursionError:
            return Failure("transient", f"{self.model.name}: the reply nests too deeply", usage)

    def _reply(self, stop: Stop, usage: Usage | None) -> Reply:
        by_id: dict[str, ToolCall] = {}
        for given_id, name, arguments in self._calls():
            call_id = well_formed(given_id)
            if not call_id or call_id in by_id:
                call_id = new_call_id()
            if stop == "clean" and not arguments.strip():
                arguments = "{}"  # a tool that takes none
            by_id[call_id] = ToolCall(call_id, well_formed(name), well_formed(arguments))
        calls = tuple(by_id.values())
        replayed = self._native(calls)
        _check_nesting(replayed or {})
        native = Raw(to_json(replayed))
        return Reply(self.model.name, well_formed("".join(self._text)), calls, stop, usage, native)

    def _say(self, text: str) -> None:
        if text:
            self._text.append(text)
            self.size += len(text)

    def _fail(self, error: object) -> None:
        self._error = error
        self.done = True

    def _end_marker(self) -> None:
        self.done = True

    def _give_up(self, fault: str) -> None:
        self._fault = fault
        self.done = True
