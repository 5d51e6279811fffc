"""From a line to its answer: decode, run the handler, store, reply."""

import hashlib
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
    command_table,
    tag_of,
)
from outlay_protocol.errors import Refusal
from outlay_protocol.framing import Error, Result
from outlayd.runs.host import Host
from outlayd.server.handlers import Handlers


class _Head(Struct):
    type: object = None
    id: str | int | None = None


class _Kept(Struct):
    """The first result for a key."""

    digest: str
    data: Raw


def decode(line: bytes) -> Command[Any] | Error:
    id_ = None
    try:
        head = msgspec.json.decode(line, type=_Head)
        id_ = head.id
        if not isinstance(head.type, str):
            return Error(id_, "bad_request", "a command needs a `type`")
        kind = command_table().get(head.type)
        if kind is None:
            message = f"no command {head.type[:80]!r} in protocol revision {REVISION}"
            return Error(id_, "unknown_command", message)
        command: Command[Any] = msgspec.json.decode(line, type=kind)
        return command
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Error(id_, "bad_request", str(error)[:300])
    except RecursionError:
        return Error(id_, "bad_request", "the JSON is nested too deeply")


class Dispatcher:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._keys_in_use: dict[str, trio.Event] = {}

    async def answer(self, handlers: Handlers, command: Command[Any]) -> Result | Error:
        try:
            if isinstance(command, Change):
                return Result(command.id, await self._change(handlers, command))
            data = await _run(handlers, command)
            if isinstance(command, Attach) and not self._host.store.writer.trouble:
                await self._host.store.commit()  # its `seq` must survive a crash
            return Result(command.id, data)
        except Refusal as refusal:
            return Error(command.id, refusal.code, refusal.message)
        except Exception as error:  # noqa: BLE001 - the top of a task
            structlog.get_logger().exception("command failed", command=tag_of(type(command)))
            message = f"internal error ({type(error).__name__}); see {self._host.home.log}"
            return Error(command.id, "internal", message)

    async def _change(self, handlers: Handlers, command: Change[Any]) -> Raw:
        store = self._host.store
        if isinstance(command, Shutdown):
            return await _run(handlers, command)
        if store.writer.trouble:
            raise Refusal("storage", store.writer.trouble)
        if command.key is None:
            data = await _run(handlers, command)
            await store.commit()
            return data
        name, digest = f"key {command.key}", _digest(command)
        while name in self._keys_in_use:
            await self._keys_in_use[name].wait()
        if kept := store.get_named(name, _Kept):
            if kept.digest != digest:
                raise Refusal("conflict", f"key {command.key!r} was used for another command")
            return kept.data
        self._keys_in_use[name] = trio.Event()
        try:
            data = await _run(handlers, command)
            store.put_named(name, _Kept(digest, data))
            await store.commit()
            return data
        finally:
            self._keys_in_use.pop(name).set()


async def _run(handlers: Handlers, command: Command[Any]) -> Raw:
    handler = getattr(handlers, str(tag_of(type(command))))
    return Raw(msgspec.json.encode(await handler(command)))


def _digest(command: Change[Any]) -> str:
    """A retry has another id and may have another environment, and is still the same command."""
    command = replace(command, id=None)
    if hasattr(command, "environment"):
        command = replace(command, environment={})
    return hashlib.sha256(msgspec.json.encode(command)).hexdigest()
