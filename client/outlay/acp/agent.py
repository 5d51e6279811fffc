"""ACP's methods."""

import os
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import trio
from msgspec import Meta, Raw, Struct

from outlay import AsyncClient, BadRequest, NotFound, OutlayError
from outlay.acp import prompts, rpc, turns
from outlay.acp.rpc import Call, Json, Peer, RpcError
from outlay.acp.session import Session
from outlay.display import text
from outlay.errors import usage
from outlay_protocol import __version__, commands
from outlay_protocol.errors import Refusal

PAGE_SESSIONS = 50
LISTED_MAX = 10_000

_NO_MCP = "Note: the editor's MCP servers are not used. Outlay takes them from config.toml."
_GREETING = {
    "protocolVersion": 1,
    "agentInfo": {"name": "outlay", "title": "Outlay", "version": __version__},
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"embeddedContext": True},
        "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
    },
    "authMethods": [],
}
_PRESETS = {  # with no figures, since config.toml may change them
    "quick": "A few helpers and small limits for each prompt",
    "normal": "Room for everyday work",
    "deep": "Many helpers and large limits for each prompt",
    "unlimited": "No limit on tokens, dollars or time but the session's budget",
}
_COMMANDS = {
    "sessionUpdate": "available_commands_update",
    "availableCommands": [
        {"name": name, "description": description, "input": hint and {"hint": hint}}
        for name, (description, hint) in prompts.COMMANDS.items()
    ],
}


class _New(Struct, rename="camel"):
    cwd: str
    mcp_servers: list[Raw] = []


class _Load(_New, kw_only=True):
    session_id: str


class _List(Struct):
    cwd: str | None = None
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,4}$")] | None = None


class _InSession(Struct, rename="camel"):
    session_id: str


class _SetMode(_InSession):
    mode_id: str


class _Prompt(_InSession):
    prompt: list[prompts.Block]


async def serve(
    source: trio.abc.ReceiveStream,
    sink: trio.abc.SendStream,
    client: AsyncClient,
    limits: Json,
    template: commands.StartRun,
) -> None:
    """Until the editor leaves, which stops no work.

    `limits` are for new sessions alone: set again, they would undo a raise or a cut.
    `template` has the settings of every prompt.
    """
    async with trio.open_nursery() as nursery:
        peer = Peer()
        await peer.serve(source, sink, _Agent(peer, client, nursery, limits, template).handle)
        nursery.cancel_scope.cancel()


class _Agent:
    def __init__(
        self,
        peer: Peer,
        client: AsyncClient,
        nursery: trio.Nursery,
        limits: Json,
        template: commands.StartRun,
    ) -> None:
        self._client = client
        self._limits = limits
        self._template = template
        self._new_session = partial(Session, peer, client, nursery)
        self._sessions: dict[str, Session] = {}
        self._methods: dict[str, rpc.Handler] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": partial(self._load, muted=True),
            "session/list": self._list,
            "session/set_mode": self._set_mode,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/close": self._close,
        }

    async def handle(self, call: Call) -> Json:
        if call.method not in self._methods:
            raise RpcError(rpc.NO_METHOD, f"Outlay has no method {call.method[:100]!r}")
        try:
            return await self._methods[call.method](call)
        except (OutlayError, Refusal) as error:
            code = rpc.NOT_FOUND if isinstance(error, NotFound) else rpc.INTERNAL
            code = rpc.INVALID_PARAMS if isinstance(error, BadRequest | Refusal) else code
            raise RpcError(code, text.inert(error.message), {"code": error.code}) from None

    async def _initialize(self, call: Call) -> Json:
        return _GREETING

    async def _new(self, call: Call) -> Json:
        params = call.params(_New)
        status = await self._client.call(
            commands.CreateSession(directory=params.cwd, **self._limits)
        )
        self._keep(self._new_session(status), params, call)
        return {"sessionId": status.session, "modes": _modes(status.budget.preset)}

    async def _load(self, call: Call, *, muted: bool = False) -> Json:
        params = call.params(_Load)
        status = await self._client.call(commands.GetStatus(session=params.session_id))
        if "\0" in params.cwd or os.path.realpath(params.cwd) != status.directory:
            raise usage(f"{status.session} belongs to {status.directory}")
        earlier = self._sessions.get(status.session)
        session = self._new_session(status)
        self._keep(session, params, call)
        if earlier:
            await earlier.leave()
        await session.catch_up(muted=muted)
        return {"modes": _modes(status.budget.preset)}

    def _keep(self, session: Session, params: _New, call: Call) -> None:
        self._sessions[session.id] = session
        call.after_answer = partial(session.send, _COMMANDS)  # till then, the id is unknown
        if params.mcp_servers:
            session.unsaid.append(_NO_MCP)

    async def _list(self, call: Call) -> Json:
        params = call.params(_List)
        start = int(params.cursor or 0)
        end = start + PAGE_SESSIONS
        command = commands.ListSessions(directory=params.cwd, limit=min(end + 1, LISTED_MAX))
        found = (await self._client.call(command)).sessions
        page = [
            {
                "sessionId": one.session,
                "cwd": one.directory,
                "title": text.one_line(one.title),
                "updatedAt": datetime.fromtimestamp(one.updated_at, UTC).isoformat(),
            }
            for one in found[start:end]
        ]
        return {"sessions": page} | ({"nextCursor": str(end)} if len(found) > end else {})

    async def _set_mode(self, call: Call) -> Json:
        params = call.params(_SetMode)
        command = commands.SetTokenBudget(session=self._session(params).id, preset=params.mode_id)
        await self._client.call(command)
        return {}

    async def _prompt(self, call: Call) -> Json:
        params = call.params(_Prompt)
        session = self._session(params)
        with session.turn(call.interrupt) as turn:
            await session.catch_up()
            while session.unsaid:
                session.updates.say(session.unsaid.pop(0))
            if typed := prompts.command(params.prompt):
                await turns.carry_out(session, turn, self._template, typed)
            else:
                await turns.prompt(session, turn, self._template, prompts.as_text(params.prompt))
        return {"stopReason": "cancelled" if call.interrupt.cancel_called else "end_turn"}

    async def _cancel(self, call: Call) -> Json:
        self._session(call.params(_InSession)).cancel()
        return {}

    async def _close(self, call: Call) -> Json:
        session = self._session(call.params(_InSession))
        del self._sessions[session.id]
        session.cancel()
        await session.leave()
        return {}

    def _session(self, params: _InSession) -> Session:
        if params.session_id not in self._sessions:
            raise NotFound("not_found", f"{params.session_id[:100]!r} is not open: load it first")
        return self._sessions[params.session_id]


def _modes(current: str) -> Json:
    presets = _PRESETS | {current: _PRESETS.get(current, "From config.toml")}
    modes = [
        {"id": name, "name": name.capitalize(), "description": description}
        for name, description in presets.items()
    ]
    return {"currentModeId": current, "availableModes": modes}
