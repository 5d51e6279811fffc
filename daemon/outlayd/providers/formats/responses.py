"""OpenAI Responses, with nothing stored at the server: every request carries all earlier items."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from outlayd.providers.formats import encoding
from outlayd.providers.formats.assembly import PART_CHARS, Assembly, Stop, arguments_text, decode
from outlayd.providers.messages import Message, Prefix, Reply, ToolCall, UserMessage
from outlayd.providers.models import OUTPUT_TOKENS_MIN, Model

_TAIL_BYTES_MAX = 64  # what follows the items of a request
_STOPS: dict[str, Stop] = {
    "completed": "clean",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "incomplete": "length",  # with no reason given
    "content_filter": "refused",
    "refusal": "refused",
}


def encode(model: Model, message: Message) -> list[object]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": encoding.with_note(message.text, message.note)}]
    if isinstance(message, Reply):
        return [*_assistant(model, message)]
    return [
        {"type": "function_call_output", "call_id": encoding.sendable_id(call_id), "output": text}
        for call_id, text in encoding.noted_results(message)
    ]


def _assistant(model: Model, reply: Reply) -> list[dict[str, Any]]:
    calls = {
        call.id: {
            "type": "function_call",
            "call_id": encoding.sendable_id(call.id),
            "name": encoding.sendable_name(call.name),
            "arguments": encoding.sendable_arguments(call.arguments),
        }
        for call in reply.tool_calls
    }
    output = encoding.native_part(model, reply, "output") or []
    items = []
    for item in output:
        if item["type"] != "function_call":
            items.append(item)
        elif item["call_id"] in calls:
            items.append(item | calls.pop(item["call_id"]))
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    if reply.text.strip() and not any(item["type"] == "message" for item in output):
        items.insert(0, {"type": "message", "role": "assistant", "content": reply.text})
    return [*items, *calls.values()]


def body(
    model: Model, prefix: Prefix, items: Sequence[bytes], output_cap: int, closing: bool
) -> bytes:
    head: dict[str, object] = {
        "model": model.id,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    tail: dict[str, object] = {"max_output_tokens": max(output_cap, OUTPUT_TOKENS_MIN)}
    if model.dialect.service_tier:
        head["service_tier"] = model.dialect.service_tier
    if prefix.tools:
        # Strict is the default here, and would make every optional parameter required.
        head["tools"] = [
            {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
            for tool in prefix.tools
        ]
        if closing:
            tail["tool_choice"] = "none"
    if prefix.system:
        head["instructions"] = prefix.system
    return encoding.request(head, b"input", items, tail)


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    output: list[dict[str, Any]] | None = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: dict[str, Any] | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_DECODER = msgspec.json.Decoder(_Event)


class Stream(Assembly):
    stops = _STOPS

    def __init__(self, model: Model, request: bytes) -> None:
        super().__init__(model, request)
        self._items: list[dict[str, Any]] = []

    def _event(self, data: bytes) -> None:
        event = decode(_DECODER, data)
        if isinstance(event.delta, str):
            if event.type in ("response.output_text.delta", "response.refusal.delta"):
                self._say(event.delta)
            else:
                self.size += len(event.delta)
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
            self.size += PART_CHARS + len(data)
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            self._end(event.type.removeprefix("response."), event.response or _Response())
        elif event.error or event.type == "error":
            # `response.failed` should follow, and may have the usage.
            self._error = event.error or {"code": event.code, "message": event.message}

    def _end(self, status: str, response: _Response) -> None:
        self.done = self._usage_is_final = True
        self._tally.report(response.usage)
        self._error = self._error or response.error or None
        if len(response.output or ()) > len(self._items):  # not every server announces each item
            self._items = response.output or []
            self.size += sum(PART_CHARS + len(arguments) for _, _, arguments in self._calls())
        parts = [part for item in self._items for part in _parts(item)]
        if not self._text:
            for part in parts:
                self._say(str(part.get("text") or part.get("refusal") or ""))
        if status == "completed":
            status = response.status or status
        if status == "incomplete" and response.incomplete_details:
            status = response.incomplete_details.reason or status
        if status == "completed" and any(part.get("type") == "refusal" for part in parts):
            status = "refusal"
        if status == "completed" and self._was_cut():
            status = "incomplete"
        self._stop_reason = status

    def _was_cut(self) -> bool:
        """llama.cpp calls a response completed even when the cap ended it."""
        cap = re.search(rb'],"max_output_tokens":(\d+)', self._request[-_TAIL_BYTES_MAX:])
        usage = self._tally.usage(generated=True)
        if cap and usage and usage.output == int(cap[1]):
            return True
        return any(item.get("status") == "incomplete" for item in self._items)

    def _calls(self) -> Iterable[tuple[str, str, str]]:
        for item in self._items:
            if item.get("type") == "function_call":
                call_id = str(item.get("call_id") or "")
                name = str(item.get("name") or "")
                yield call_id, name, arguments_text(item.get("arguments"))

    def _native(self, calls: tuple[ToolCall, ...]) -> dict[str, object] | None:
        ids = (call.id for call in calls)
        output = []
        for item in self._items:
            match item.get("type"):
                case "function_call":  # only its place: the call itself is stored in the reply
                    output.append(item | {"call_id": next(ids), "arguments": ""})
                case "message" if _parts(item):
                    output.append(item)
                # With neither, it is a reference to something that the server did not keep.
                case "reasoning" if item.get("encrypted_content") or item.get("content"):
                    output.append(item)
        return {"output": output} if output else None


def _parts(item: dict[str, Any]) -> list[dict[str, Any]]:
    content = item.get("content") if item.get("type") == "message" else None
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
