"""A provider's side of the three wire formats, written apart from the code that it tests.

`parse` reads a request into neutral messages, and raises `Rejected` where a strict server would
answer 400. `render` writes a scripted reply as server-sent events.
"""

import re
from dataclasses import dataclass

from msgspec import DecodeError
from msgspec.json import decode, encode

from outlayd.providers.messages import Reply, ToolCall, ToolResult, ToolResults, Usage, UserMessage

CHAT, RESPONSES, ANTHROPIC = APIS = ("openai-chat", "openai-responses", "anthropic")
API_BY_PATH = {"/v1/chat/completions": CHAT, "/v1/responses": RESPONSES, "/v1/messages": ANTHROPIC}
DONE = b"data: [DONE]\n\n"


class Rejected(Exception):
    pass


@dataclass
class Scripted:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    stop: str = "clean"  # or "length", "refused"
    thinking: str = ""
    piece_chars: int = 16  # text and arguments are streamed in pieces of this size


@dataclass
class Request:
    model: str
    system: str
    tools: list[str]
    # UserMessage, Reply and ToolResults. A note is part of the text or last result before it.
    messages: list
    output_cap: int
    closing: bool


def event(data, named=False):
    name = b"event: %s\n" % data["type"].encode() if named else b""
    return b"%sdata: %s\n\n" % (name, encode(data))


def chunk(finish=None, usage=None, **delta):
    """One Chat Completions event, for streams that are written by hand."""
    return event({"choices": [{"delta": delta, "finish_reason": finish}], "usage": usage})


def render(api, reply):
    """The events of a whole stream, each as bytes."""
    if api == CHAT:
        return [*map(event, _chat_events(reply)), DONE]
    events = _anthropic_events(reply) if api == ANTHROPIC else _responses_events(reply)
    return [event(data, named=True) for data in events]


def signature(thinking):
    return "signed:" + thinking.encode().hex()


def _pieces(text, reply):
    return [text[at : at + reply.piece_chars] for at in range(0, len(text), reply.piece_chars)]


def _chat_events(reply):
    def change(delta, finish=None):
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    base = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    yield change({"role": "assistant"})
    yield from (change({"reasoning_content": piece}) for piece in _pieces(reply.thinking, reply))
    yield from (change({"content": piece}) for piece in _pieces(reply.text, reply))
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": ""}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        yield change({"tool_calls": [opening]})
        for piece in _pieces(call.arguments, reply):
            yield change({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    clean = "tool_calls" if reply.calls else "stop"
    yield change({}, {"clean": clean, "length": "length", "refused": "content_filter"}[reply.stop])
    if usage := reply.usage:
        counts = {
            "prompt_tokens": usage.input,
            "prompt_tokens_details": _cache_details(usage),
            "completion_tokens": usage.output,
            "total_tokens": usage.tokens,
        }
        yield base | {"choices": [], "usage": counts}


def _cache_details(usage):
    return {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}


def _anthropic_events(reply):
    def deltas(kind, field, text):
        return [{"type": kind, field: piece} for piece in _pieces(text, reply)]

    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    if usage := reply.usage:
        message["usage"] = {
            "input_tokens": usage.uncached_input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "output_tokens": min(1, usage.output),
        }
    yield {"type": "message_start", "message": message}
    blocks = []
    if reply.thinking:
        signed = {"type": "signature_delta", "signature": signature(reply.thinking)}
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, [*deltas("thinking_delta", "thinking", reply.thinking), signed]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text_delta", "text", reply.text)))
    for call in reply.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((start, deltas("input_json_delta", "partial_json", call.arguments)))
    for index, (start, changes) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in changes)
        yield {"type": "content_block_stop", "index": index}
    clean = "tool_use" if reply.calls else "end_turn"
    stop = {"clean": clean, "length": "max_tokens", "refused": "refusal"}[reply.stop]
    final = {"usage": {"output_tokens": usage.output}} if usage else {}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, **final}
    yield {"type": "message_stop"}


def _responses_events(reply):
    response = {"id": "resp_1", "object": "response", "status": "in_progress", "output": []}
    yield {"type": "response.created", "response": response}
    items = []
    if reply.thinking:
        item = {"type": "reasoning", "id": "rs_1", "summary": []}
        items.append((item | {"encrypted_content": signature(reply.thinking)}, "", ""))
    if reply.text:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item |= {"content": content, "phase": "commentary" if reply.calls else "final_answer"}
        items.append((item, "output_text", reply.text))
    for call in reply.calls:
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        item |= {"name": call.name, "arguments": call.arguments, "status": "completed"}
        items.append((item, "function_call_arguments", call.arguments))
    for index, (item, kind, text) in enumerate(items):
        at = {"output_index": index}
        opening = {"type": item["type"], "id": item["id"]}
        yield {"type": "response.output_item.added", **at, "item": opening}
        for piece in _pieces(text, reply):
            yield {"type": f"response.{kind}.delta", **at, "item_id": item["id"], "delta": piece}
        yield {"type": "response.output_item.done", **at, "item": item}
    status = "completed" if reply.stop == "clean" else "incomplete"
    response = response | {"status": status, "output": [item for item, _, _ in items]}
    if reply.stop != "clean":
        reason = "max_output_tokens" if reply.stop == "length" else "content_filter"
        response["incomplete_details"] = {"reason": reason}
    if usage := reply.usage:
        response["usage"] = {
            "input_tokens": usage.input,
            "input_tokens_details": _cache_details(usage),
            "output_tokens": usage.output,
            "total_tokens": usage.tokens,
        }
    yield {"type": f"response.{status}", "response": response}


def parse(api, body):
    fields = decode(body)
    reader = {CHAT: _chat_parts, RESPONSES: _responses_parts, ANTHROPIC: _anthropic_parts}[api]
    parts = list(reader(fields))
    caps = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return Request(
        model=fields["model"],
        system="".join(part for part in parts if isinstance(part, str)),
        tools=[tool.get("function", tool)["name"] for tool in fields.get("tools", ())],
        messages=_paired(part for part in parts if not isinstance(part, str)),
        output_cap=next(fields[cap] for cap in caps if cap in fields),
        closing=fields.get("tool_choice") in ("none", {"type": "none"}),
    )


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _chat_parts(fields):
    for item in fields["messages"]:
        text = _text(item["content"])
        if item["role"] == "assistant":
            yield Reply("", text)
            for call in item.get("tool_calls", ()):
                yield ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        elif item["role"] == "tool":
            yield ToolResult(item["tool_call_id"], text)
        else:
            yield text if item["role"] == "system" else UserMessage(text)


def _responses_parts(fields):
    yield fields.get("instructions", "")
    items = fields["input"]
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item.get("type") == "function_call":
            yield ToolCall(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            yield ToolResult(item["call_id"], item["output"])
        elif item.get("type") == "reasoning":
            if "id" not in following:
                raise Rejected("a reasoning item without the item that followed it")
        elif item["role"] == "user":
            yield UserMessage(_text(item["content"]))
        else:
            yield Reply("", _text(item["content"]))


def _anthropic_parts(fields):
    yield _text(fields.get("system"))
    ids = set()
    for item in fields["messages"]:
        blocks = item["content"]
        if not blocks or blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            raise Rejected("a message that is empty or ends in thinking")
        if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            raise Rejected("a blank text block")
        if item["role"] == "assistant":
            yield Reply("", _text(blocks))
        elif blocks[0]["type"] == "text":
            yield UserMessage(_text(blocks))
        results = [block for block in blocks if block["type"] == "tool_result"]
        for block in blocks:
            if block["type"] == "thinking" and block["signature"] != signature(block["thinking"]):
                raise Rejected("an altered thinking block")
            if block["type"] == "tool_use":
                if block["id"] in ids or not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
                    raise Rejected("a tool_use id that is repeated or malformed")
                ids.add(block["id"])
                yield ToolCall(block["id"], block["name"], encode(block["input"]).decode())
            if block["type"] == "tool_result":
                note = _text(blocks) if block is results[-1] else ""
                text = "\n\n".join(filter(None, (block["content"], note)))
                yield ToolResult(block["tool_use_id"], text)


def _paired(parts):
    """Gathers calls into replies and results into messages, and checks that they pair up."""
    messages, unanswered = [], []
    for part in parts:
        last = messages[-1] if messages else None
        if isinstance(part, ToolResult):
            if not unanswered or unanswered.pop(0) != part.call_id:
                raise Rejected(f"a result for no call: {part.call_id}")
            before = messages.pop().results if isinstance(last, ToolResults) else ()
            messages.append(ToolResults((*before, part)))
        elif unanswered and not (isinstance(part, ToolCall) and isinstance(last, Reply)):
            raise Rejected(f"calls without results: {unanswered}")
        elif isinstance(part, ToolCall):
            try:
                decode(part.arguments, type=dict)
            except DecodeError:
                raise Rejected(f"arguments that are no JSON object: {part.arguments}") from None
            reply = messages.pop() if isinstance(last, Reply) else Reply("")
            messages.append(Reply("", reply.text, (*reply.tool_calls, part)))
            unanswered.append(part.id)
        else:
            messages.append(part)
    if unanswered:
        raise Rejected(f"calls without results: {unanswered}")
    return messages
