"""A proxy that changes nothing, and reads the server's usage without any of Outlay's code."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2


@dataclass
class Call:
    path: str
    request: bytes
    status: int = 0
    response: bytes = b""

    @property
    def billed(self):
        """Input and output tokens."""
        usage = {}
        for line in self.response.splitlines():
            if line.startswith(b"data: {"):
                event = json.loads(line[5:])
                usage |= (event.get("message") or event.get("response") or event).get("usage") or {}
        if "prompt_tokens" in usage:
            return usage["prompt_tokens"], usage["completion_tokens"]
        cached = usage.get("cache_read_input_tokens", 0) + usage.get(
            "cache_creation_input_tokens", 0
        )
        return usage["input_tokens"] + cached, usage["output_tokens"]


class Recorder(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.calls = upstream, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        call = Call(self.path, self.rfile.read(int(self.headers["content-length"])))
        self.server.calls.append(call)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        url = self.server.upstream + self.path
        with httpx2.stream(
            "POST", url, content=call.request, headers=headers, timeout=600, trust_env=False
        ) as response:
            call.status = response.status_code
            self.send_response(call.status)
            self.send_header("content-type", response.headers.get("content-type", ""))
            self.end_headers()
            for chunk in response.iter_bytes():
                call.response += chunk
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
