"""A conversation as it is stored: entries that are only ever appended."""

from msgspec import Struct
from msgspec.json import Decoder

from outlayd.providers.messages import Reply, ToolResult, ToolResults, UserMessage
from outlayd.scripts.journal import Settled

Place = tuple[int, ...]  # which call of the last reply; in a script, also which of its calls


def is_in_script(place: Place) -> bool:
    return len(place) > 1


class Opening(Struct, tag="opening"):
    """The system prompt and tools. A second one follows only when a person changes the tools."""

    prefix: str


class Prompt(Struct, tag="prompt"):
    """A person's prompt or a parent's brief."""

    text: str


class Note(Struct, tag="note"):
    """Sets the note on the last message."""

    text: str


class Intent(Struct, tag="intent"):
    """A write or a command is about to start, and so must never start again."""

    place: Place


class Finished(Struct, tag="finished", omit_defaults=True):
    """The result of one call of the last reply."""

    index: int
    result: ToolResult
    seen: tuple[str, str] | None = None


class Revision(Struct, tag="revision"):
    """The last `drop` messages, none yet answered by the model, were sent as `messages`."""

    drop: int
    messages: tuple[UserMessage | ToolResults, ...]


class Summary(Struct, tag="summary"):
    """Replaces all messages so far. It has all that is needed of the entries before it."""

    text: str
    prefix: str
    task: str


SUMMARY_START = b'{"type":"summary"'


Entry = (
    Opening | Prompt | UserMessage | Reply | Note | Intent | Settled | Finished | Revision | Summary
)
_decode = Decoder(Entry).decode


def decode_entries(bodies: list[bytes]) -> list[Entry]:
    return list(map(_decode, bodies))
