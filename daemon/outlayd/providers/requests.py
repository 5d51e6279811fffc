"""Requests. A message is encoded once, and every later request reuses those bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from outlayd.providers.formats import FORMATS
from outlayd.providers.formats.encoding import to_json
from outlayd.providers.messages import Message, Prefix, Reply
from outlayd.providers.models import Model

BYTES_PER_TOKEN = 3  # for an estimate only: a bound counts a token for every byte
CALL_WRAPPING_BYTES = 80  # the JSON round a tool call's id, name and arguments, in any format


class Uncounted(NamedTuple):
    """The size of a request of which the provider has counted nothing yet."""

    new_bytes: int
    spare_bytes: int  # that it may have besides

    @property
    def likely_tokens(self) -> int:
        return self.new_bytes // BYTES_PER_TOKEN


class Counted(NamedTuple):
    """The size of a request that extends one in which the provider counted `tokens`."""

    tokens: int
    new_bytes: int
    spare_bytes: int

    @property
    def likely_tokens(self) -> int:
        return self.tokens + self.new_bytes // BYTES_PER_TOKEN


Size = Uncounted | Counted


def first_size(model: Model, prefix: Prefix, message_bytes: int, spare_bytes: int) -> Uncounted:
    with_no_message = body(model, prefix, (), model.max_output_tokens, closing=True)
    return Uncounted(len(with_no_message) + message_bytes, spare_bytes)


def wrapping_bytes(reply: Reply) -> int:
    """What a reply gains when it is sent back, beyond the output that was counted."""
    return sum(len(call.id) + len(call.name) + CALL_WRAPPING_BYTES for call in reply.tool_calls)


def encode(model: Model, message: Message) -> bytes:
    """One message as items of the request's list, joined by commas. An empty reply has none."""
    return to_json(FORMATS[model.api].encode(model, message))[1:-1]


def body(
    model: Model, prefix: Prefix, items: Sequence[bytes], output_cap: int, closing: bool
) -> bytes:
    """A whole request. A closing one still lists the tools, and forbids calling them."""
    return FORMATS[model.api].body(model, prefix, items, output_cap, closing)
