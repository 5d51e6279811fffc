"""A simulated Chat Completions server on loopback, which only streams: `server.py PORT_FILE`.

The last user message that has a directive, such as `depth=2 fanout=8 turns=5`, scripts the reply:

    depth above 0   one turn of `fanout` parallel calls of delegate, then the answer
    depth=0         `turns` turns of one call of read_file, then the answer, in 40 pieces
    gap=MS          the wait between events; with none, they go in one write
    hold=1          a leaf's first reply waits for /release

/stats gives the counts of requests and of held replies, and /reset clears them.
"""

import asyncio
import itertools
import math
import re
import sys
from collections import Counter
from pathlib import Path

from msgspec.json import decode, encode

ANSWER = [f"w{number:02d} " for number in range(40)]
LIFETIME_S = 3600  # so that it ends even if the benchmark is killed
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)

ids = itertools.count()
stats = Counter()
released = asyncio.Event()


def tokens(byte_count):
    return math.ceil(byte_count / 4)


def read_directive(messages):
    """The directive's settings, and how many tool results have followed it."""
    at = max(
        index
        for index, message in enumerate(messages)
        if message["role"] == "user" and "turns=" in str(message["content"])
    )
    words = re.search(r"(\w+=\d+ ?)+", str(messages[at]["content"]))[0]
    directive = Counter({name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", words)})
    return directive, sum(message["role"] == "tool" for message in messages[at:])


def tool_calls(request, directive, results):
    """Each call's tool and arguments. With none, it is time for the answer."""
    if directive["depth"] and not results:
        tools = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
        parameter = tools["delegate"]["parameters"]["required"][0]  # its name differs by runtime
        below = {**directive, "depth": directive["depth"] - 1}
        task = " ".join(f"{name}={value}" for name, value in below.items())
        return [
            ("delegate", encode({parameter: f"{task} #{number}"}).decode())
            for number in range(directive["fanout"])
        ]
    if not directive["depth"] and results < directive["turns"]:
        return [("read_file", f'{{"path":"f{results}.txt"}}')]
    return []


def deltas(calls):
    yield {"role": "assistant"}
    if not calls:
        yield from ({"content": piece} for piece in ANSWER)
    for index, (name, arguments) in enumerate(calls):
        opening = {"id": f"call_{next(ids)}", "type": "function", "index": index}
        yield {"tool_calls": [{**opening, "function": {"name": name, "arguments": ""}}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}


def events(request, calls, input_tokens):
    base = {
        "id": f"chatcmpl-{next(ids)}",
        "created": 1_700_000_000,
        "model": request["model"],
        "object": "chat.completion.chunk",
    }
    for delta in deltas(calls):
        yield {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    finish = "tool_calls" if calls else "stop"
    yield {**base, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        pieces = [arguments for _, arguments in calls] or ANSWER
        output_tokens = tokens(sum(map(len, pieces)))
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        yield {**base, "choices": [], "usage": usage}


async def complete(body, reader, writer):
    request = decode(body)
    assert request["stream"]
    directive, results = read_directive(request["messages"])
    stats["requests"] += 1
    if directive["hold"] and not results and not directive["depth"]:
        stats["held"] += 1
        await released.wait()
    if reader.at_eof() or writer.is_closing():
        return
    calls = tool_calls(request, directive, results)
    payloads = [*map(encode, events(request, calls, tokens(len(body)))), b"[DONE]"]
    lines = [b"data: %s\n\n" % payload for payload in payloads]
    chunks = [b"%x\r\n%s\r\n" % (len(line), line) for line in lines]
    chunks[0] = STREAM_HEAD + chunks[0]
    chunks[-1] += b"0\r\n\r\n"
    if not directive["gap"]:
        writer.write(b"".join(chunks))
        return
    for chunk in chunks:
        await asyncio.sleep(directive["gap"] / 1000)
        writer.write(chunk)
        await writer.drain()


def control(path):
    """The whole response to any request but for a completion."""
    if path == b"/reset":
        stats.clear()
        released.clear()
    elif path == b"/release":
        released.set()
    elif path != b"/stats":
        return b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
    body = encode(dict(stats))
    return b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1])) if length else b""
            path = head.split(b" ", 2)[1]
            if path == b"/v1/chat/completions":
                await complete(body, reader, writer)
            else:
                writer.write(control(path))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def main(port_file):
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, limit=1 << 22)
    port_file.write_text(str(server.sockets[0].getsockname()[1]))
    await asyncio.sleep(LIFETIME_S)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
