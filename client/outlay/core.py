"""All that the two clients do, with no I/O of its own.

It is written once, as coroutines over a `Wire`. The async client awaits them. The blocking client's
wire never suspends, so it runs each to its end in one step.

A connection serves one call or one event stream at a time. Whatever interrupts a call closes its
connection, so no answer can reach the wrong caller.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from outlay import gating
from outlay.errors import CapabilityUnavailable, DaemonUnavailable, Refused, refused, usage
from outlay_protocol import commands
from outlay_protocol.commands import Attach, Change, Command, ProvideKeys
from outlay_protocol.errors import Refusal
from outlay_protocol.events import Event, StatusUpdate, event_types
from outlay_protocol.framing import (
    DaemonLine,
    Error,
    EventLine,
    Hello,
    LineSplitter,
    Result,
    ShuttingDown,
    line,
)
from outlay_protocol.paths import Home
from outlay_protocol.status import Status

R = TypeVar("R")

START_S = 30
RESTART_S = 10  # whoever restarts the daemon chooses its version, so others leave it this long
POLL_S = 0.05
LOSSES_MAX = 6  # within START_S; more is a daemon that cannot stay up


class Socket(Protocol):
    """Raises OSError when the connection is lost: BrokenPipeError if that was before a send."""

    async def send(self, data: bytes) -> None: ...
    async def receive(self) -> bytes: ...
    def close(self) -> None: ...


class Wire(Protocol):
    async def connect(self, path: Path) -> Socket: ...
    async def sleep(self, seconds: float) -> None: ...
    async def offload(self, work: Callable[[], None]) -> None: ...


class _Tagged(msgspec.Struct):
    type: str


_tag = msgspec.json.Decoder(_Tagged).decode


@cache
def _decoders() -> dict[object, Callable[[Any], Any]]:
    """By tag. One is built only when it is needed, as a command's start-up time shows it."""
    kinds = (*DaemonLine.__args__, *event_types())
    return {kind.__struct_config__.tag: partial(msgspec.json.decode, type=kind) for kind in kinds}


def _decode(text: bytes | msgspec.Raw) -> Any:
    """None for a line or an event of a later revision."""
    decode = _decoders().get(_tag(text).type)
    return decode and decode(text)


def _encode(command: Command[Any]) -> bytes:
    try:
        return line(msgspec.to_builtins(command, enc_hook=_path_text))
    except UnicodeEncodeError:
        raise usage("some of the text is not valid UTF-8") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise usage(f"{type(command).__name__} cannot be sent: {error}") from None


def _path_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"it holds a value of type {type(value).__name__}, which JSON lacks")
    return os.fsdecode(value)


class Connection:
    hello: Hello

    def __init__(self, socket: Socket) -> None:
        self.socket = socket
        self.opened_at = time.monotonic()
        self.farewell: ShuttingDown | None = None
        self._splitter = LineSplitter()
        self.lines: deque[bytes] = deque()
        self._last_id = 0

    async def greet(self) -> None:
        first = await self.read()
        if isinstance(first, Error):
            raise DaemonUnavailable(first.code, first.message)
        self.hello = first

    async def read(self) -> Any:
        while not self.lines:
            data = await self.socket.receive()
            if not data:
                raise ConnectionResetError
            self.lines.extend(filter(None, self._splitter.feed(data)))
        message = _decode(self.lines.popleft())
        if isinstance(message, ShuttingDown):
            self.farewell = message
        return message

    async def ask(self, command: Command[R]) -> R:
        self._last_id += 1
        data = _encode(replace(command, id=self._last_id))
        gating.require(self.hello, command)
        await self.socket.send(data)
        while True:
            match await self.read():
                case Result(self._last_id, result):
                    return msgspec.json.decode(result, type=commands.result_type(type(command)))
                case Error(self._last_id | None, code, message):
                    raise refused(code, message)


class _Launch:
    """One attempt to start the daemon, whose outcome all waiting tasks share."""

    over = False
    failure: str | None = None


class Core:
    def __init__(self, wire: Wire, home: Home, variables: Mapping[str, str], start: bool) -> None:
        self.home = home
        self._wire = wire
        self._start = start
        texts = ((name, os.fsdecode(value)) for name, value in variables.items())
        self._environment = {name: text for name, text in texts if _is_text(name + text)}
        self._idle: list[Connection] = []
        self._losses: deque[float] = deque(maxlen=LOSSES_MAX)
        self._no_start_until = 0.0
        self._launch: _Launch | None = None

    async def hello(self) -> Hello:
        """A fresh connection's, as the daemon may have been upgraded since the last."""
        connection = await self._connect()
        connection.socket.close()
        return connection.hello

    async def call(self, command: Command[R]) -> R:
        connection, result = await self.ask(command)
        self._idle.append(connection)
        return result

    async def ask(self, command: Command[R]) -> tuple[Connection, R]:
        """The caller takes over the connection that answered."""
        if isinstance(command, Change):
            if "OUTLAY_RUN" in self._environment:
                message = "an agent's command may not start work, change a limit or answer a card"
                raise Refused("inside_run", message)
            command = replace(command, key=command.key or os.urandom(12).hex())
        if getattr(command, "environment", None) == {}:
            command = replace(command, environment=self._environment)
        while True:
            reused = bool(self._idle)
            connection = self._idle.pop() if reused else await self._connect()
            try:
                return connection, await connection.ask(command)
            except OSError as error:
                self.lost(connection, stale=reused and isinstance(error, BrokenPipeError))
            except CapabilityUnavailable:
                connection.socket.close()
                if not reused:  # else a newer daemon may have taken that one's place
                    raise
            except Refused:
                self._idle.append(connection)
                raise
            except BaseException:
                connection.socket.close()
                raise

    def lost(self, connection: Connection, *, stale: bool = False) -> None:
        """Returns if it is right to connect again. A stale one had closed while it lay idle."""
        connection.socket.close()
        now = time.monotonic()
        farewell = connection.farewell
        if farewell and farewell.restarting:
            self._no_start_until = now + RESTART_S
        elif farewell and not stale:
            message = "the daemon was stopped; its work goes on when it next starts"
            raise DaemonUnavailable("stopped", message)
        elif not stale:
            # One death ends every connection that is open, and counts once.
            if not self._losses or connection.opened_at >= self._losses[-1]:
                self._losses.append(now)
            if len(self._losses) == LOSSES_MAX and now - self._losses[0] < START_S:
                raise DaemonUnavailable("lost", f"the daemon keeps dying; see {self.home.log}")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().socket.close()

    async def _connect(self) -> Connection:
        try:
            self.home.make_private()
        except Refusal as refusal:
            raise DaemonUnavailable(refusal.code, refusal.message) from None
        deadline = time.monotonic() + START_S
        started_at = float("-inf")
        while (now := time.monotonic()) < deadline:
            with suppress(OSError):
                return await self._open()
            if now < self._no_start_until or now < started_at + 1:
                await self._wire.sleep(POLL_S)
            elif "OUTLAY_RUN" in self._environment:  # a sandbox would get a daemon of its own
                raise DaemonUnavailable("not_running", "an agent's command cannot reach the daemon")
            elif not self._start:
                raise DaemonUnavailable("not_running", "the daemon is not running")
            else:
                await self._start_daemon()
                started_at = time.monotonic()
        raise DaemonUnavailable("cannot_start", f"the daemon does not answer; see {self.home.log}")

    async def _start_daemon(self) -> None:
        from outlay.launching import start_daemon

        if (launch := self._launch) and not launch.over:
            while not launch.over:
                await self._wire.sleep(POLL_S)
            if launch.failure:
                raise DaemonUnavailable("cannot_start", launch.failure)
            return
        self._launch = launch = _Launch()
        try:
            await self._wire.offload(partial(start_daemon, self.home, self._environment))
        except DaemonUnavailable as error:
            launch.failure = error.message
            raise
        finally:
            launch.over = True

    async def _open(self) -> Connection:
        connection = Connection(await self._wire.connect(self.home.socket))
        try:
            await connection.greet()
            if self._environment and gating.supports(connection.hello, ProvideKeys):
                await connection.ask(ProvideKeys(environment=self._environment))
        except BaseException:
            connection.socket.close()
            raise
        return connection


class Stream:
    """A session's events, each stored one exactly once, however often the daemon restarts."""

    status: Status
    seq: int

    def __init__(self, core: Core, attach: Attach) -> None:
        self._core = core
        self._attach = attach
        self._connection: Connection | None = None

    async def open(self) -> None:
        self._connection, attached = await self._core.ask(self._attach)
        self.status = attached.status
        after = self._attach.after
        self.seq = attached.seq if after is None else after

    @property
    def waiting_on(self) -> Socket | None:
        """The socket that `step` would wait for."""
        connection = self._connection
        return connection.socket if connection and not connection.lines else None

    async def next(self) -> Event:
        while (event := await self.step()) is None:
            pass
        return event

    async def step(self) -> Event | None:
        """Read one line, or connect again."""
        connection = self._connection
        if connection is None:
            self._attach = replace(self._attach, after=self.seq)
            await self.open()
            return None
        try:
            message = await connection.read()
        except OSError:
            self._connection = None
            self._core.lost(connection)
            return None
        if not isinstance(message, EventLine):
            return None
        self.seq = message.seq or self.seq
        event: Event | None = _decode(message.event)
        if isinstance(event, StatusUpdate):
            self.status = event.status
        return event

    def close(self) -> None:
        if self._connection:
            self._connection.socket.close()


class BaseClient:
    """What a client does without waiting, and so in the same way whether or not it blocks."""

    _wire: ClassVar[Wire]

    def __init__(
        self,
        home: Home | str | Path | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        start: bool = True,
    ) -> None:
        try:
            self.home = (
                home if isinstance(home, Home) else Home.at(home) if home else Home.default()
            )
        except (OSError, RuntimeError) as error:  # an unknown ~user, or no current directory
            message = f"cannot find Outlay's folder; set OUTLAY_HOME to a full path ({error})"
            raise DaemonUnavailable("storage", message) from None
        variables = os.environ if environment is None else environment
        self._core = Core(self._wire, self.home, variables, start)

    def close(self) -> None:
        self._core.close()


class Following:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    @property
    def status(self) -> Status:
        """The latest that the daemon sent."""
        return self._stream.status

    @property
    def seq(self) -> int:
        """Of the last stored event that was returned."""
        return self._stream.seq


def _is_text(text: str) -> bool:
    """A variable may hold any bytes, and JSON may not."""
    return text.isascii() or text == text.encode(errors="replace").decode()
