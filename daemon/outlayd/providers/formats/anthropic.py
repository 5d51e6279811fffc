"""Anthropic Messages.

A thinking block's signature covers everything before it, so a message must encode to the same
content every time, and blocks go back in the order that they came.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from outlayd.providers.formats import encoding
from outlayd.providers.formats.assembly import PART_CHARS, Assembly, Stop, arguments_text, decode
from outlayd.providers.messages import Message, Prefix, Reply, ToolCall, UserMessage
from outlayd.providers.models import Model

VERSION = "2026-10-21"

_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "end_turn": "clean",
    "tool_use": "clean",
    "stop_sequence": "clean",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
}


def encode(model: Model, message: Message) -> list[object]:
    """The API joins consecutive messages of one role, so each of ours can stand alone."""
    if isinstance(message, UserMessage):
        return [
            {"role": "user", "content": [_text(encoding.with_note(message.text, message.note))]}
        ]
    if isinstance(message, Reply):
        role = "assistant"
        content = _assistant(model, message)
    else:
        role = "user"
        content = [
            {
                "type": "tool_result",
                "tool_use_id": encoding.sendable_id(result.call_id),
                "content": encoding.with_note(result.text, ""),
                **({"is_error": True} if result.is_error else {}),
            }
            for result in message.results
        ]
        if message.note.strip():
            content.append(_text(message.note))
    return [{"role": role, "content": content}] if content else []


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _assistant(model: Model, reply: Reply) -> list[dict[str, Any]]:
    uses = {
        call.id: {
            "type": "tool_use",
            "id": encoding.sendable_id(call.id),
            "name": encoding.sendable_name(call.name),
            "input": Raw(encoding.sendable_arguments(call.arguments)),
        }
        for call in reply.tool_calls
    }
    content = []
    for block in encoding.native_part(model, reply, "content") or [_text(reply.text)]:
        if block["type"] == "tool_use":
            if block["id"] in uses:
                content.append(block | uses.pop(block["id"]))
        elif block["type"] != "text" or block["text"].strip():
            content.append(block)
    content += uses.values()
    while content and content[-1]["type"] in _THINKING:  # a message may not end in one
        content.pop()
    return content


def body(
    model: Model, prefix: Prefix, items: Sequence[bytes], output_cap: int, closing: bool
) -> bytes:
    # One mark ends what siblings share. The top-level one follows the end of the conversation.
    cached = {"cache_control": encoding.CACHE_CONTROL} if model.dialect.cache_control else {}
    head: dict[str, object] = {"model": model.id, "stream": True, **cached}
    tail: dict[str, object] = {"max_tokens": output_cap}
    if prefix.tools:
        head["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in prefix.tools
        ]
        if closing:
            tail["tool_choice"] = {"type": "none"}
    if prefix.system.strip():
        head["system"] = [_text(prefix.system) | cached]
    return encoding.request(head, b"messages", items, tail)


class _Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Start(Struct, gc=False):
    usage: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Start | str | None = None
    usage: Any = None
    error: Any = None


class _Block(Struct):
    start: dict[str, Any]
    pieces: list[str] = []
    signature: str = ""

    def whole(self, field: str) -> str:
        return str(self.start.get(field) or "") + "".join(self.pieces)


_DECODER = msgspec.json.Decoder(_Event)


class Stream(Assembly):
    stops = _STOPS
    input_includes_cache = False

    def __init__(self, model: Model, request: bytes) -> None:
        super().__init__(model, request)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}

    def _event(self, data: bytes) -> None:
        event = decode(_DECODER, data)
        match event.type:
            case "content_block_delta" if event.delta:
                self._delta(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self.size += PART_CHARS + len(data)
                block = self._begin(event.index, event.content_block)
                if block.start.get("type") == "text":
                    self._say(block.whole("text"))
            case "message_start" if isinstance(event.message, _Start):
                self._tally.report(event.message.usage)
            case "message_delta":
                if event.delta and event.delta.stop_reason:
                    self._stop_reason = event.delta.stop_reason
                self._tally.report(event.usage)
                if isinstance(event.usage, dict) and event.usage.get("output_tokens") is not None:
                    self._usage_is_final = self._stop_reason is not None
            case "message_stop":
                self.done = True
            case _ if event.error or event.type == "error":
                self._fail(event.error or str(event.message or ""))

    def _begin(self, index: int, start: dict[str, Any]) -> _Block:
        block = self._by_index[index] = _Block(start)
        self._blocks.append(block)
        return block

    def _delta(self, index: int, delta: _Delta) -> None:
        block = self._by_index.get(index)
        if block is None:
            if delta.text is None:
                raise ValueError("a delta of a block that never started")
            block = self._begin(index, _text(""))
            self.size += PART_CHARS
        if delta.text:
            block.pieces.append(delta.text)
            self._say(delta.text)
        elif piece := delta.partial_json or delta.thinking:
            block.pieces.append(piece)
            self.size += len(piece)
        elif delta.signature:
            block.signature += delta.signature
            self.size += len(delta.signature)

    def _calls(self) -> Iterable[tuple[str, str, str]]:
        for block in self._blocks:
            start = block.start
            if start.get("type") == "tool_use":
                arguments = "".join(block.pieces) or arguments_text(start.get("input") or None)
                yield str(start.get("id") or ""), str(start.get("name") or ""), arguments

    def _native(self, calls: tuple[ToolCall, ...]) -> dict[str, object] | None:
        if not any(block.start.get("type") in _THINKING for block in self._blocks):
            return None
        ids = (call.id for call in calls)
        content: list[dict[str, Any]] = []
        for block in self._blocks:
            match block.start.get("type"):
                case "text":
                    content.append(_text(block.whole("text")))
                case "tool_use":  # only its place: the call itself is stored once, in the reply
                    content.append(block.start | {"id": next(ids), "input": {}})
                case "redacted_thinking":
                    content.append(block.start)
                case "thinking":
                    # Unsigned, it was cut off, and the API would refuse it.
                    if signature := block.signature or block.start.get("signature"):
                        whole = {"thinking": block.whole("thinking"), "signature": signature}
                        content.append(block.start | whole)
        return {"content": content}
