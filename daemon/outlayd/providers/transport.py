"""One attempt at one model call. Retries belong to the caller, as each needs a hold of its own."""

import contextlib
from collections.abc import Callable

import h11
import trio
from msgspec import structs

from outlay_protocol import amounts
from outlayd.providers import errors
from outlayd.providers.connections import Broken, Connection, Connections, NotSent, Target, target
from outlayd.providers.formats import FORMATS
from outlayd.providers.formats.assembly import Assembly
from outlayd.providers.messages import Failure, Reply, Usage
from outlayd.providers.models import Credentials, Model

ERROR_BYTES_MAX = 65_536
ERROR_TIMEOUT_S = 10
USAGE_TIMEOUT_S = 30  # from the stop reason to the usage
HANG_UP_TIMEOUT_S = 1  # from the last event to the end of the body, which frees the connection
SILENCES_MAX = 12  # a whole call may last this many times the silence that it is allowed
MESSAGE_CHARS_MAX = 600
_TARGETS_MAX = 64


class Transport:
    def __init__(self) -> None:
        self._connections = Connections()
        self._targets: dict[object, Target] = {}

    async def send(
        self, model: Model, credentials: Credentials, body: bytes, on_text: Callable[[str], None]
    ) -> Reply | Failure:
        try:
            to = self._target(model, credentials)
            connection = await self._connections.take(to)
            try:
                outcome = await _call(model, connection, to, body, on_text)
            finally:
                self._connections.give_back(to, connection)
        except NotSent as error:
            through = " through the proxy (see NO_PROXY)" if credentials.route.proxy else ""
            message = f"{model.name}: cannot reach {model.base_url}{through}: {error}"
            kind: errors.Kind = "permanent" if error.permanent else "transient"
            outcome = Failure(kind, message, Usage(), unreachable=True)
        if isinstance(outcome, Reply):
            return outcome
        return structs.replace(outcome, message=_one_line(credentials.redact(outcome.message)))

    async def aclose(self) -> None:
        self._connections.close()

    def _target(self, model: Model, credentials: Credentials) -> Target:
        key = (model.base_url, model.api, model.dialect.key_header, credentials)
        if (known := self._targets.get(key)) is None:
            if len(self._targets) >= _TARGETS_MAX:
                self._targets.clear()
            format = FORMATS[model.api]
            headers = {"accept": "text/event-stream", **format.headers}
            if model.dialect.key_header:
                headers[model.dialect.key_header] = credentials.key
            known = self._targets[key] = target(format.url(model.base_url), credentials, headers)
        return known


async def _call(
    model: Model, connection: Connection, to: Target, body: bytes, on_text: Callable[[str], None]
) -> Reply | Failure:
    stream = FORMATS[model.api].stream(model, body)
    try:
        with trio.move_on_after(model.silence_ms / 1000) as scope:
            response = await connection.request(to, body)
            if response.status_code >= 300:
                scope.deadline = float("inf")
                return await _refusal(model, connection, response)
            return await _read(connection, stream, scope, on_text)
    except Broken as error:
        return stream.outcome(f"the connection broke: {error}")
    limit = f"providers.{model.provider}.timeout is {amounts.show(model.silence_ms, 'time')}"
    return stream.outcome(f"the reply timed out ({limit})")


async def _read(
    connection: Connection,
    stream: Assembly,
    scope: trio.CancelScope,
    on_text: Callable[[str], None],
) -> Reply | Failure:
    """Feeds the stream, and moves the deadline only when the reply gets on."""
    silence_s = stream.model.silence_ms / 1000
    latest = trio.current_time() + silence_s * SILENCES_MAX
    opening, size = b"", 0
    while True:
        chunk = await connection.read()
        if stream.done:
            break  # if that was not the end, the connection is not worth reading on for
        if text := stream.feed(chunk):
            on_text(text)
        if not stream.began and len(opening) < ERROR_BYTES_MAX:
            opening += chunk
        if connection.at_end:
            break
        if stream.done:
            scope.relative_deadline = HANG_UP_TIMEOUT_S
        elif stream.stopped:
            scope.deadline = min(scope.deadline, trio.current_time() + USAGE_TIMEOUT_S)
        elif stream.size > size:
            size = stream.size
            scope.deadline = min(latest, trio.current_time() + silence_s)
    if not stream.began and opening.lstrip().startswith((b"{", b"[", b"<")):
        return errors.from_plain_body(stream.model, opening[:ERROR_BYTES_MAX])
    return stream.outcome()


async def _refusal(model: Model, connection: Connection, response: h11.Response) -> Failure:
    body = b""  # the status is enough to judge by
    with trio.move_on_after(ERROR_TIMEOUT_S), contextlib.suppress(Broken):
        body = await connection.read_up_to(ERROR_BYTES_MAX)
    return errors.from_status(model, response.status_code, dict(response.headers), body)


def _one_line(message: str) -> str:
    """A server's words go to a terminal, so they lose their control characters."""
    words = " ".join(message.split())
    line = "".join(char if char.isprintable() else " " for char in words[:MESSAGE_CHARS_MAX])
    return line + ("…" if len(words) > MESSAGE_CHARS_MAX else "")
