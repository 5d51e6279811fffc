"""Chat Completions on loopback. It counts four bytes to a token, with none of the ledger's code."""

import json
import random
import re
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from outlayd.providers.simulated import script

REASONING_TOKENS = 3000  # it pretends to think, so that even an empty folder meets the budget


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, pace_s: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pace_s = pace_s
        self.bill: list[int] = []


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(body)
        words, calls = script.reply(request["messages"], request.get("tool_choice") == "none")
        tool_calls = [
            {
                "index": index,
                "id": f"call_{len(request['messages'])}_{index}",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(calls)
        ]
        cap = request["max_tokens"]
        written = _tokens(words + json.dumps(tool_calls))
        finish = "tool_calls" if calls else "stop"
        if written > cap:
            words = words[: cap * 4]
            tool_calls = []
            finish = "length"
        usage = {
            "prompt_tokens": _tokens(body),
            "completion_tokens": min(cap, written + REASONING_TOKENS),
        }
        self.server.bill.append(sum(usage.values()))
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            time.sleep(self.server.pace_s * random.uniform(0.5, 1.5))
            for word in re.findall(r"\s*\S+", words):
                self._send({"content": word})
                time.sleep(self.server.pace_s / 50)
            self._send({"tool_calls": tool_calls}, finish, usage)
            self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, delta: dict[str, Any], finish: str | None = None, usage: object = None) -> None:
        event = {"choices": [{"delta": delta, "finish_reason": finish}], "usage": usage}
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _tokens(text: str | bytes) -> int:
    return -(-len(text) // 4)
