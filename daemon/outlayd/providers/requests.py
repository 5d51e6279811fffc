"""Requests. A message is encoded once, and every later request reuses those bytes."""

from collections.abc import Sequence

from outlayd.providers.formats import FORMATS
from outlayd.providers.formats.encoding import to_json
from outlayd.providers.messages import Message, Prefix
from outlayd.providers.models import Model


def encode(model: Model, message: Message) -> bytes:
    """One message as items of the request's list, joined by commas. An empty reply has none."""
    return to_json(FORMATS[model.api].encode(model, message))[1:-1]


def body(
    model: Model, prefix: Prefix, items: Sequence[bytes], output_cap: int, closing: bool
) -> bytes:
    """A whole request. A closing one still lists the tools, and forbids calling them."""
    return FORMATS[model.api].body(model, prefix, items, output_cap, closing)
