"""An editor that speaks raw lines, and holds all that it hears to the SDK's schema."""

import json
from itertools import count

import trio
from acp import schema

from outlay_protocol.framing import LineSplitter
from tests.support.world import DEADLINE_S

SCHEMAS = {
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/resume": schema.ResumeSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/close": schema.CloseSessionResponse,
    "session/prompt": schema.PromptResponse,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}


def conform(method, body):
    """The SDK drops what it cannot read, so all of it must come back out."""
    parsed = SCHEMAS[method].model_validate(body)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == body


class Failed(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


class Editor:
    def __init__(self, stream, directory):
        self.stream, self.directory = stream, str(directory)
        self.session = None
        self.heard = []
        self._ids = count(1)
        self._arrived = trio.lowlevel.ParkingLot()

    async def listen(self):
        splitter = LineSplitter()
        async for data in self.stream:
            for message in map(json.loads, splitter.feed(data)):
                assert message["jsonrpc"] == "2.0"
                if "method" in message:
                    conform(message["method"], message["params"])
                self.heard.append(message)
            self._arrived.unpark_all()

    async def until(self, look):
        with trio.fail_after(DEADLINE_S):
            while not (found := look()):
                await self._arrived.park()
        return found

    async def send(self, *messages):
        lines = (json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        await self.stream.send_all("".join(lines).encode())

    async def answer_to(self, id_):
        (answer,) = await self.until(
            lambda: [one for one in self.heard if "method" not in one and one["id"] == id_]
        )
        self.heard.remove(answer)
        if "error" in answer:
            raise Failed(answer["error"])
        return answer["result"]

    def request(self, method, **params):
        return {"id": next(self._ids), "method": method, "params": params}

    async def call(self, method, **params):
        await self.send(request := self.request(method, **params))
        conform(method, result := await self.answer_to(request["id"]))
        return result

    async def new(self):
        result = await self.call("session/new", cwd=self.directory, mcpServers=[])
        self.session = result["sessionId"]
        return result

    async def load(self, session, method="session/load"):
        self.session = session
        return await self.call(method, sessionId=session, cwd=self.directory, mcpServers=[])

    def prompting(self, *blocks):
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]
        return self.request("session/prompt", sessionId=self.session, prompt=blocks)

    def cancelling(self):
        return {"method": "session/cancel", "params": {"sessionId": self.session}}

    async def begin(self, *blocks):
        await self.send(request := self.prompting(*blocks))
        return request["id"]

    async def prompt(self, *blocks):
        """The agent's words in that turn."""
        before = len(self.said)
        assert await self.answer_to(await self.begin(*blocks)) == {"stopReason": "end_turn"}
        return self.said[before:].strip()

    def asked(self, method="session/request_permission"):
        return [one for one in self.heard if one.get("method") == method]

    def updates(self, *kinds):
        every = (one["params"]["update"] for one in self.asked("session/update"))
        return [update for update in every if update["sessionUpdate"] in kinds]

    @property
    def said(self):
        return "".join(one["content"]["text"] for one in self.updates("agent_message_chunk"))

    @property
    def tool_calls(self):
        """Each as its updates have left it."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["toolCallId"] in calls) == (update["sessionUpdate"] != "tool_call")
            calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())
