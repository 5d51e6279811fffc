"""JSON-RPC 2.0 in both directions, one message to a line.

Each incoming call has its own task, which runs to its first await before the next line is read:
a cancellation never overtakes what it cancels. One task does all the writing, so sending is
synchronous, keeps its order, and cannot be cut off in the middle of a line.
"""

import json
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import UNSET, Raw, Struct, UnsetType

from outlay_protocol.framing import LineSplitter, line

T = TypeVar("T")
Id = int | str | None
Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL = -32603
NOT_FOUND = -32002
CANCEL_REQUEST = "$/cancel_request"

LINE_BYTES_MAX = 32 * 2**20  # well above the daemon's, whose refusal can carry the request's id
UNSENT_BYTES_MAX = 2**20
CALLS_MAX = 256
LAST_ANSWERS_S = 1


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.body = {"code": code, "message": message} | ({"data": data} if data else {})


class _Message(Struct):
    id: Id | UnsetType = UNSET
    method: str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw()
    error: Raw = Raw()


class _Cancel(Struct, rename="camel"):
    request_id: Id


@dataclass
class Call:
    """The other side may cancel `interrupt`, which a handler enters if it can be interrupted."""

    method: str
    raw_params: Raw
    interrupt: trio.CancelScope = field(default_factory=trio.CancelScope)
    after_answer: Callable[[], None] | None = None

    def params(self, kind: type[T]) -> T:
        try:
            raw = b"{}" if self.raw_params == Raw(b"null") else self.raw_params
            return msgspec.json.decode(raw, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f"bad params for {self.method}: {error}"
            raise RpcError(INVALID_PARAMS, message, {"code": "bad_request"}) from None


Handler = Callable[[Call], Awaitable[Json]]


class Peer:
    def __init__(self) -> None:
        self._unsent = bytearray()
        self._writing = False
        self._posted = trio.lowlevel.ParkingLot()
        self._written = trio.lowlevel.ParkingLot()
        self._ids = count(1)
        self._asked: dict[Id, trio.MemorySendChannel[Raw]] = {}
        self._calls: dict[Id | UnsetType, Call] = {}

    def notify(self, method: str, params: Json) -> None:
        self._post(method=method, params=params)

    async def ask(self, method: str, params: Json, kind: type[T]) -> T | None:
        """None if the answer is an error, or not of that kind. Cancelling withdraws the request."""
        id_ = next(self._ids)
        self._asked[id_], answers = trio.open_memory_channel[Raw](1)
        self._post(id=id_, method=method, params=params)
        try:
            return msgspec.json.decode(await answers.receive(), type=kind)
        except (msgspec.DecodeError, UnicodeError):
            return None
        finally:
            if self._asked.pop(id_, None):
                self.notify(CANCEL_REQUEST, {"requestId": id_})

    async def keep_pace(self) -> None:
        """Waits while the other side is behind with its reading."""
        while len(self._unsent) > UNSENT_BYTES_MAX:
            await self._written.park()

    async def serve(
        self, source: trio.abc.ReceiveStream, sink: trio.abc.SendStream, handle: Handler
    ) -> None:
        """Until either stream ends. Calls that are quick still get their answers."""
        async with trio.open_nursery() as whole:
            whole.start_soon(self._write, sink, whole.cancel_scope)
            async with trio.open_nursery() as calls:
                splitter = LineSplitter(LINE_BYTES_MAX)
                with suppress(trio.BrokenResourceError):
                    async for data in source:
                        for text in splitter.feed(bytes(data)):
                            await self._take(text, calls, handle)
                        await self.keep_pace()
                whole.cancel_scope.relative_deadline = LAST_ANSWERS_S
            while self._unsent or self._writing:
                await self._written.park()
            whole.cancel_scope.cancel()

    def _post(self, **fields: object) -> None:
        self._unsent += line({"jsonrpc": "2.0", **fields})
        self._posted.unpark_all()

    async def _write(self, sink: trio.abc.SendStream, whole: trio.CancelScope) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                if not self._unsent:
                    await self._posted.park()
                data = self._unsent
                self._unsent = bytearray()
                self._writing = True
                await sink.send_all(data)
                self._writing = False
                self._written.unpark_all()
        whole.cancel()

    async def _take(self, text: bytes | None, calls: trio.Nursery, handle: Handler) -> None:
        try:
            message = _read(text)
        except RpcError as error:
            self._post(id=None, error=error.body)
            return
        if message.method is not None:
            call = Call(message.method, message.params)
            await calls.start(self._answer, message.id, call, handle)
        elif message.id is not UNSET and (message.result or message.error):
            if asker := self._asked.pop(message.id, None):
                asker.send_nowait(message.result)
        else:
            refusal = RpcError(INVALID_REQUEST, "a message needs a method, a result or an error")
            self._post(id=None if message.id is UNSET else message.id, error=refusal.body)

    async def _answer(
        self, id_: Id | UnsetType, call: Call, handle: Handler, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()
        try:
            if id_ is not UNSET:
                if len(self._calls) >= CALLS_MAX:
                    raise RpcError(INVALID_REQUEST, f"{CALLS_MAX} requests are open already")
                self._calls[id_] = call
            cancels = call.method == CANCEL_REQUEST
            answer = {"result": self._interrupt(call) if cancels else await handle(call)}
        except RpcError as error:
            answer = {"error": error.body}
        except Exception as error:  # noqa: BLE001 - the top of a task
            traceback.print_exc()
            answer = {"error": RpcError(INTERNAL, f"internal error: {error!r}").body}
        if id_ is not UNSET:
            self._calls.pop(id_, None)
            self._post(id=id_, **answer)
        if call.after_answer:
            call.after_answer()

    def _interrupt(self, call: Call) -> Json:
        if target := self._calls.get(call.params(_Cancel).request_id):
            target.interrupt.cancel()
        return {}


def _read(text: bytes | None) -> _Message:
    if text is None:
        message = f"a line may hold at most {LINE_BYTES_MAX // 2**20} MiB"
        raise RpcError(INVALID_REQUEST, message, {"code": "line_too_long"})
    try:
        try:
            return msgspec.json.decode(text, type=_Message)
        except msgspec.DecodeError:
            # An editor that counts in UTF-16 may cut a character in half, which msgspec refuses.
            mended = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
            return msgspec.json.decode(mended, type=_Message)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_REQUEST, f"not a JSON-RPC message: {error}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RpcError(PARSE_ERROR, f"not JSON: {error}") from None
