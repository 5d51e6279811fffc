"""From a line to its answer: decode, run the handler, store, reply."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec
import structlog
import trio
from msgspec import Raw, Struct
from msgspec.structs import replace

from outlay_protocol.commands import (
    REVISION,
    Attach,
    Change,
    Command,
    Shutdown,
    Stop,
    command_table,
    tag_of,
)
from outlay_protocol.errors import Refusal
from outlay_protocol.framing import Error, Result
from outlay_protocol.paths import Home
from outlay_protocol.status import Status
from outlayd.server.client import Client
from outlayd.store import damage
from outlayd.store.store import Store


class _Head(Struct):
    type: Raw = Raw()  # not built, as it may be megabytes of lists
    id: str | int | None = None


def decode(line: bytes) -> Command[Any] | Error:
    id_ = None
    try:
        head = msgspec.json.decode(line, type=_Head)
        id_ = head.id
        if not bytes(head.type).startswith(b'"'):
            return Error(id_, "bad_request", "a command needs a `type`")
        tag = msgspec.json.decode(head.type, type=str)
        kind = command_table().get(tag)
        if kind is None:
            message = f"no command {tag[:80]!r} in protocol revision {REVISION}"
            return Error(id_, "unknown_command", message)
        command: Command[Any] = msgspec.json.decode(line, type=kind)
        return command
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Error(id_, "bad_request", str(error).replace("`$.", "`")[:300])
    except RecursionError:
        return Error(id_, "bad_request", "the JSON is nested too deeply")


class Dispatcher:
    def __init__(self, handlers: Sequence[object], home: Home, store: Store) -> None:
        """Each command's tag is the name of a method of exactly one of the `handlers`."""
        self._handlers: dict[str, object] = {}
        for tag in command_table():
            (self._handlers[tag],) = (one for one in handlers if hasattr(one, tag))
        self._home = home
        self._store = store
        self._keys_in_use: dict[str | None, trio.Event] = {}

    async def answer(self, command: Command[Any], client: Client) -> Result | Error:
        try:
            if isinstance(command, Change) and not isinstance(command, Shutdown):
                return Result(command.id, Raw(await self._change(command, client)))
            data = msgspec.json.encode(await self._handle(command, client))
            if isinstance(command, Attach):
                await self._store.commit_unless_stuck()  # its `seq` must survive a crash
            return Result(command.id, Raw(data))
        except Refusal as refusal:
            return Error(command.id, refusal.code, refusal.message)
        except Exception as error:  # noqa: BLE001 - the top of a task
            structlog.get_logger().exception("command failed", command=tag_of(type(command)))
            if damaged := damage.found(error, self._home.database):
                return Error(command.id, damaged.code, damaged.message)
            message = f"internal error ({type(error).__name__}); see {self._home.log}"
            return Error(command.id, "internal", message)

    async def _change(self, command: Change[Any], client: Client) -> bytes:
        store = self._store
        key = command.key
        if store.writer.trouble and not isinstance(command, Stop):  # which must not wait for room
            raise Refusal("storage", store.writer.trouble)
        while key in self._keys_in_use:
            await self._keys_in_use[key].wait()
        if key and (first := store.get_result(key)):
            if first[0] != _digest(command):
                raise Refusal("conflict", f"key {key!r} was used for another command")
            return first[1]
        if key:
            self._keys_in_use[key] = trio.Event()
        try:
            result = await self._handle(command, client)
            data = msgspec.json.encode(result)
            if key:
                about = result.session if isinstance(result, Status) else None
                store.put_result(key, about, _digest(command), data)
            if not await store.commit_unless_stuck():
                later = "This is done, but a crash would undo it until there is room"
                raise Refusal("storage", f"{store.writer.trouble}. {later}")
            return data
        finally:
            if key:
                self._keys_in_use.pop(key).set()

    async def _handle(self, command: Command[Any], client: Client) -> object:
        tag = str(tag_of(type(command)))
        return await getattr(self._handlers[tag], tag)(command, client)


def _digest(command: Change[Any]) -> str:
    """A retry has another id and may have another environment, and is still the same command."""
    command = replace(command, id=None)
    if hasattr(command, "environment"):
        command = replace(command, environment={})
    return hashlib.sha256(msgspec.json.encode(command)).hexdigest()
