"""Chat Completions, as OpenAI defined it and as compatible servers bend it."""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from outlayd.providers.formats import encoding
from outlayd.providers.formats.assembly import ENTRY_CHARS, PART_CHARS, Assembly, Stop, decode
from outlayd.providers.formats.fragments import Fragment, FragmentedCalls
from outlayd.providers.messages import Message, Prefix, Reply, ToolCall, UserMessage
from outlayd.providers.models import Model

# Some servers count each reply's calls from zero, but Anthropic wants ids that are unique in the
# conversation. So we store such an id with a suffix, which only the other formats get to see.
_COUNTED_ID = r"(call_?|functions\.[\w-]+:)?\d{1,2}"
_SUFFIX_MARK = "#outlay"

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "end_turn", "tool_use"), "clean"),
    **dict.fromkeys(("eos", "eos_token", "stop_sequence"), "clean"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation"), "refused"),
}


def encode(model: Model, message: Message) -> list[object]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": encoding.with_note(message.text, message.note)}]
    if isinstance(message, Reply):
        return [_assistant(model, message)] if message.text.strip() or message.tool_calls else []
    return [
        {"role": "tool", "tool_call_id": _wire_id(model, call_id), "content": text}
        for call_id, text in encoding.noted_results(message)
    ]


def _assistant(model: Model, reply: Reply) -> dict[str, object]:
    dialect = model.dialect
    item: dict[str, object] = {"role": "assistant", "content": reply.text or None}
    if dialect.reasoning_field:
        item[dialect.reasoning_field] = ""
    item |= encoding.native_part(model, reply, "fields") or {}
    extras = encoding.native_part(model, reply, "call_extras") or {}
    if dialect.foreign_signature and reply.tool_calls and not extras:
        signature = {"google": {"thought_signature": dialect.foreign_signature}}
        extras = {reply.tool_calls[0].id: signature}
    if reply.tool_calls:
        item["tool_calls"] = [
            {
                "id": _wire_id(model, call.id),
                "type": "function",
                "function": {
                    "name": encoding.sendable_name(call.name),
                    "arguments": encoding.sendable_arguments(call.arguments),
                },
                **({"extra_content": extras[call.id]} if call.id in extras else {}),
            }
            for call in reply.tool_calls
        ]
    return item


def _wire_id(model: Model, call_id: str) -> str:
    """As the server wrote it, where it can be: some models and gateways read meaning into ids."""
    if model.dialect.call_id_chars_max:
        return encoding.sendable_id(call_id, model.dialect.call_id_chars_max)
    return call_id.partition(_SUFFIX_MARK)[0]


def body(
    model: Model, prefix: Prefix, items: Sequence[bytes], output_cap: int, closing: bool
) -> bytes:
    dialect = model.dialect
    head: dict[str, object] = {
        "model": model.id,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    tail: dict[str, object] = {dialect.output_cap_field: output_cap}
    system: object = prefix.system
    if dialect.service_tier:
        head["service_tier"] = dialect.service_tier
    if dialect.cache_control:
        head["cache_control"] = encoding.CACHE_CONTROL
        system = [{"type": "text", "text": system, "cache_control": encoding.CACHE_CONTROL}]
    if prefix.tools:
        head["tools"] = [{"type": "function", "function": tool} for tool in prefix.tools]
        if closing:
            tail["tool_choice"] = "none"
    if prefix.system:
        items = [encoding.to_json({"role": "system", "content": system}), *items]
    return encoding.request(head, b"messages", items, tail)


class _Part(Struct, gc=False):
    text: str | None = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None
    tool_calls: list[Fragment] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    object: Any = None
    message: Any = None


_DECODER = msgspec.json.Decoder(_Chunk)


class Stream(Assembly):
    stops = _STOPS

    def __init__(self, model: Model, request: bytes) -> None:
        super().__init__(model, request)
        self._fragments = FragmentedCalls()
        self._reasoning: dict[str, list[str]] = {}  # by the field that it came in
        self._details: list[dict[str, Any]] = []
        self._later_pieces: dict[tuple[int, str], list[str]] = {}  # by detail and field
        self._extra_content: object = None
        self._refused = False

    def _event(self, data: bytes) -> None:
        chunk = decode(_DECODER, data)
        error = chunk.error
        if chunk.choices:
            choice = chunk.choices[0]
            error = error or choice.error
            if delta := choice.delta:
                self._delta(delta, len(data))
            # A later `stop` does not undo a `length`.
            if choice.finish_reason and _STOPS.get(self._stop_reason or "stop") == "clean":
                self._stop_reason = "refusal" if self._refused else choice.finish_reason
        elif not error and chunk.message and chunk.object in ("error", None):
            error = {"message": chunk.message}
        if chunk.usage:
            self._tally.report(chunk.usage)
            self._usage_is_final = bool(self._stop_reason or error)
        if error:
            self._fail(error)

    def _end_marker(self) -> None:
        self.done = self._usage_is_final = True

    def _delta(self, delta: _Delta, event_bytes: int) -> None:
        if content := delta.content:
            if not isinstance(content, str):
                self.size += event_bytes  # parts that have no text are reasoning
                content = "".join(part.text or "" for part in content)
            self._say(content)
        if delta.refusal:
            self._refused = True
            self._say(delta.refusal)
        if reasoning := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.setdefault(field, []).append(reasoning)
            self.size += len(reasoning)
        for detail in delta.reasoning_details or ():
            self._detail(detail)
        if delta.extra_content:
            self._extra_content = delta.extra_content
        for fragment in delta.tool_calls or ():
            self.size += self._fragments.add(fragment)

    def _detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block's text in pieces, then its signature, and wants it whole."""
        last = self._details[-1] if self._details else {}
        kind = detail.get("type")
        field = "summary" if kind == "reasoning.summary" else "text"
        piece = detail.get(field) or ""
        if (
            kind in ("reasoning.text", "reasoning.summary")
            and (kind, detail.get("index")) == (last.get("type"), last.get("index"))
            and not (last.get("signature") and piece)
        ):
            for key, value in detail.items():
                if value and key != field and last.get(key) != value:
                    last[key] = value
                    self.size += ENTRY_CHARS + len(key) + len(str(value))
            pieces = self._later_pieces.setdefault((len(self._details) - 1, field), [])
            if piece:
                pieces.append(str(piece))
            self.size += len(str(piece))
        else:
            self._details.append(detail)
            self.size += PART_CHARS + len(str(detail))

    def _calls(self) -> Iterable[tuple[str, str, str]]:
        seen = set()
        for call in self._fragments.calls:
            call_id = "" if call.id in seen else call.id
            seen.add(call.id)
            if re.fullmatch(_COUNTED_ID, call_id):
                call_id += _SUFFIX_MARK + secrets.token_hex(4)
            yield call_id, call.name, "".join(call.pieces)

    def _native(self, calls: tuple[ToolCall, ...]) -> dict[str, object] | None:
        fields: dict[str, object]
        if details := list(self._details):
            for (at, field), pieces in self._later_pieces.items():
                whole = str(details[at].get(field) or "") + "".join(pieces)
                details[at] = details[at] | {field: whole}
            fields = {"reasoning_details": details}
        else:
            fields = {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._extra_content:
            fields["extra_content"] = self._extra_content
        extras = {
            call.id: streamed.extra_content
            for call, streamed in zip(calls, self._fragments.calls, strict=True)
            if streamed.extra_content
        }
        return {"fields": fields, "call_extras": extras} if fields or extras else None
