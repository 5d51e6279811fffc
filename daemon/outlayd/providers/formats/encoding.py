"""What the formats share in writing a request."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from outlayd.providers.messages import Reply, ToolResults
from outlayd.providers.models import Model

CACHE_CONTROL = {"type": "ephemeral"}
_BLANK = "(empty)"  # several servers refuse a message with nothing in it


def well_formed(text: str) -> str:
    """Joins surrogate pairs that arrived apart, and replaces halves that have no partner."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_mended(value))


def _mended(value: object) -> object:
    if isinstance(value, dict):
        return {_mended(key): _mended(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_mended(inner) for inner in value]
    return well_formed(value) if isinstance(value, str) else value


def request(
    head: Mapping[str, object], key: bytes, items: Sequence[bytes], tail: Mapping[str, object]
) -> bytes:
    """What never changes, then the messages, then what differs from one call to the next."""
    # One join, as copying the history is the only cost of a turn that grows with it.
    parts = list(filter(None, items)) or [b""]
    parts[0] = b'%s,"%s":[%s' % (to_json(head)[:-1], key, parts[0])
    parts[-1] += b"]"
    return b",".join((*parts, to_json(tail)[1:]))


def with_note(text: str, note: str) -> str:
    return "\n\n".join(part for part in (text, note) if part.strip()) or _BLANK


def noted_results(message: ToolResults) -> list[tuple[str, str]]:
    """Each call's id and result, with the note after the last."""
    last = len(message.results) - 1
    return [
        (result.call_id, with_note(result.text, message.note if at == last else ""))
        for at, result in enumerate(message.results)
    ]


def is_object(arguments: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(arguments), dict)
    except (ValueError, RecursionError):
        return False


def sendable_arguments(arguments: str) -> str:
    """Servers parse the calls in a history, and refuse the whole request over a broken one."""
    return arguments if is_object(arguments) else "{}"


def sendable_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"


def sendable_id(call_id: str, chars_max: int = 64) -> str:
    """The id itself where the strictest server takes it, else one that is derived from it."""
    if len(call_id) <= chars_max and re.fullmatch(r"[a-zA-Z0-9_-]+", call_id):
        return call_id
    return "call_" + hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:24]


def native_part(model: Model, reply: Reply, key: str) -> Any:
    """What this model's own stream kept under `key`. Each format has keys of its own."""
    if reply.model != model.name:
        return None
    native = msgspec.json.decode(reply.native)
    return native.get(key) if isinstance(native, dict) else None
