"""A provider's stream. An input's first byte chooses the wire format."""

import json
import re
from dataclasses import replace
from functools import partial
from random import Random
from unittest.mock import patch

import msgspec

from outlayd.providers.formats import assembly, sse
from outlayd.providers.messages import Message, Reply, ToolResult, ToolResults, UserMessage
from tests.fuzz.mutations import split
from tests.providers import wire
from tests.providers.support import FULL, READ, assemble, body_of, model_of
from tests.providers.wire import APIS, CHAT, DONE, chunk, event

# In place of the real limits, so that inputs reach them.
EVENT_BYTES_MAX = 2500
REPLY_CHARS_MAX = 7000


def seeds():
    scripts = [
        replace(FULL, piece_chars=99),
        wire.Scripted("<>", stop="refused", piece_chars=1),
        wire.Scripted(calls=(READ, msgspec.structs.replace(READ, id="call_1")), stop="length"),
    ]
    error = event({"type": "error", "error": {"message": "no", "code": 429, "metadata": {}}})
    streams = [(api, wire.render(api, script)) for api in APIS for script in scripts]
    streams += [(api, [error]) for api in APIS]
    detail = {"type": "reasoning.text", "index": 0, "text": "a", "signature": ""}
    fragment = {"id": "a", "function": {"name": "f", "arguments": {}}, "extra_content": {"a": 1}}
    bent = chunk(reasoning_details=[detail], tool_calls=[fragment], content=[{"text": "a"}])
    streams += [(CHAT, [bent, bent, chunk("stop", extra_content={"a": 1}), DONE])]
    return [
        bytes([APIS.index(api)])
        + b"".join(events).replace(b"<", rb"\ud83d").replace(b">", rb"\ude00")
        for api, events in streams
    ]


def check(data):
    """However the bytes arrive, they come to the same outcome, and the conversation can go on."""
    model, data = model_of(APIS[sum(data[:1]) % len(APIS)]), data[1:]
    with (
        patch.object(sse, "EVENT_BYTES_MAX", EVENT_BYTES_MAX),
        patch.object(assembly, "REPLY_CHARS_MAX", REPLY_CHARS_MAX),
    ):
        outcome, shown = assemble(model, [data])
        again, shown_again = assemble(model, split(data, Random(data)))
    assert (_without_made_up_ids(outcome), shown) == (_without_made_up_ids(again), shown_again)
    if outcome.usage:
        assert all(type(n) is int and n >= 0 for n in msgspec.structs.astuple(outcome.usage))
    if isinstance(outcome, Reply):
        assert outcome.text.startswith(shown)
        kept = outcome.text + "".join(call.arguments for call in outcome.tool_calls)
        assert len(kept) <= REPLY_CHARS_MAX
        check_usable(model, outcome)
    else:
        assert outcome.message.startswith(f"{model.name}: ")


def check_usable(model, reply):
    """A reply can be stored, and sent to its own model or to another in any format."""
    stored = _deeper(lambda: msgspec.json.decode(msgspec.json.encode(reply), type=Message))
    ids = [call.id for call in stored.tool_calls]
    assert all(ids) and len(set(ids)) == len(ids)
    history = [UserMessage("Hi"), stored, ToolResults(tuple(ToolResult(id, "ok") for id in ids))]
    assert json.loads(_deeper(partial(body_of, model, history)))["model"] == model.id
    for api in APIS:
        request = wire.parse(api, _deeper(partial(body_of, model_of(api, name="other/m"), history)))
        assert sum(len(getattr(one, "results", ())) for one in request.messages) == len(ids)


def _deeper(work, frames=100):
    """A history is not sent from the depth of the stack at which it was read."""
    return _deeper(work, frames - 1) if frames else work()


def _without_made_up_ids(outcome):
    text = repr(outcome) + repr(bytes(getattr(outcome, "native", b"")))
    return re.sub(r"call_[0-9a-f]{24}|#outlay[0-9a-f]{8}| at 0x\w+", "", text)
