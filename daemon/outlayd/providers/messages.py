"""A conversation and a call's outcome, in terms that no provider owns. Messages are stored."""

from typing import Literal

from msgspec import Raw, Struct


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Raw  # a JSON Schema


class Prefix(Struct, frozen=True):
    """What opens every request of a conversation, and never changes."""

    system: str
    tools: tuple[ToolSpec, ...]


class ToolCall(Struct, frozen=True):
    id: str  # never empty, and unique within its reply
    name: str
    arguments: str  # JSON text as the model wrote it, which may not parse


class ToolResult(Struct, frozen=True, omit_defaults=True):
    call_id: str
    text: str
    is_error: bool = False


class UserMessage(Struct, frozen=True, omit_defaults=True, tag="user"):
    text: str
    note: str = ""  # Outlay's own words, sent after the text


class ToolResults(Struct, frozen=True, omit_defaults=True, tag="results"):
    """One result for each call of the reply before it, in the same order."""

    results: tuple[ToolResult, ...]
    note: str = ""  # Outlay's own words, sent after the results


class Usage(Struct, frozen=True, omit_defaults=True):
    """What a provider billed. The four counts do not overlap."""

    uncached_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0  # reasoning included

    @property
    def input(self) -> int:
        return self.uncached_input + self.cache_read + self.cache_write

    @property
    def tokens(self) -> int:
        return self.input + self.output


class Reply(Struct, frozen=True, omit_defaults=True, tag="reply"):
    """A stream that ran to its end."""

    model: str  # provider/model
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # `length`: cut off by the output cap. Tools run only after `clean`.
    stop: Literal["clean", "length", "refused"] = "clean"
    usage: Usage | None = None  # None: the server reported none
    native: Raw = Raw(b"null")  # thinking and reasoning, whole, for the wire format to replay


Message = UserMessage | Reply | ToolResults


class Failure(Struct, frozen=True):
    """A call that gave no reply."""

    kind: Literal["transient", "permanent", "overflow"]  # overflow: the context is full
    message: str  # one line for a person: the cause and, where there is one, the remedy
    usage: Usage | None  # `Usage()`: surely nothing was generated. None: unknown.
    retry_after_s: float | None = None
    unreachable: bool = False  # no connection was made
