"""One attempt at one model call. Retries belong to the caller, as each needs a hold of its own."""

import contextlib
import ssl
from collections.abc import Callable

import httpcore2
import trio
from msgspec import structs

from outlay_protocol import amounts
from outlayd.providers import errors
from outlayd.providers.connections import (
    CONNECT_TIMEOUT_S,
    NETWORK_ERRORS,
    NOT_CONNECTED,
    Connections,
    Target,
    Unusable,
    chunks_of,
    read_some,
    target,
)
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
        outcome = await self._attempt(model, credentials, body, on_text)
        if isinstance(outcome, Reply):
            return outcome
        return structs.replace(outcome, message=_one_line(credentials.redact(outcome.message)))

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def _attempt(
        self, model: Model, credentials: Credentials, body: bytes, on_text: Callable[[str], None]
    ) -> Reply | Failure:
        stream = FORMATS[model.api].stream(model)
        refusal = None
        try:
            with trio.move_on_after(model.silence_ms / 1000) as scope:
                to = self._target(model, credentials)
                async with self._connections.request(to, body) as response:
                    if response.status == 200:
                        refusal = await _read(response, stream, scope, on_text)
                    else:
                        scope.deadline = float("inf")
                        refusal = await _refusal(model, response)
        except Unusable as error:
            return Failure("permanent", f"{model.name}: {error}", Usage(), unreachable=True)
        except NOT_CONNECTED as error:
            return _unreachable(model, credentials, error)
        except NETWORK_ERRORS as error:
            return refusal or stream.outcome(f"the connection broke: {_cause(error)}")
        if scope.cancelled_caught:
            silence = amounts.show(model.silence_ms, "time")
            return refusal or stream.outcome(
                f"the reply timed out; a server that needs over {silence} to go on "
                f"needs a longer providers.{model.provider}.timeout"
            )
        return refusal or stream.outcome()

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


async def _read(
    response: httpcore2.Response,
    stream: Assembly,
    scope: trio.CancelScope,
    on_text: Callable[[str], None],
) -> Failure | None:
    """Feeds the stream, and moves the deadline as it gets on. A failure if it is no stream."""
    silence_s = stream.model.silence_ms / 1000
    latest = trio.current_time() + silence_s * SILENCES_MAX
    opening, size = b"", 0
    async with chunks_of(response) as chunks:
        async for chunk in chunks:
            if stream.done:
                break  # whatever this is, the connection is not worth reading it for
            if text := stream.feed(chunk):
                on_text(text)
            if not stream.began and len(opening) < ERROR_BYTES_MAX:
                opening += chunk
            if stream.stopped or stream.done:
                wait_s = HANG_UP_TIMEOUT_S if stream.done else USAGE_TIMEOUT_S
                scope.deadline = min(scope.deadline, trio.current_time() + wait_s)
            elif stream.size > size:
                size = stream.size
                scope.deadline = min(latest, trio.current_time() + silence_s)
    if stream.began or not opening.lstrip().startswith((b"{", b"[", b"<")):
        return None
    return errors.from_plain_body(stream.model, opening[:ERROR_BYTES_MAX])


async def _refusal(model: Model, response: httpcore2.Response) -> Failure:
    body = b""  # the status is enough to judge by
    with trio.move_on_after(ERROR_TIMEOUT_S), contextlib.suppress(*NETWORK_ERRORS):
        body = await read_some(response, ERROR_BYTES_MAX)
    headers = {name.lower(): value for name, value in response.headers}
    return errors.from_status(model, response.status, headers, body)


def _unreachable(model: Model, credentials: Credentials, error: Exception) -> Failure:
    cause = _cause(error)
    through = " through the proxy (see NO_PROXY)" if credentials.route.proxy else ""
    message = f"{model.name}: cannot connect to {model.base_url}{through}: {cause}"
    if isinstance(_root(error), ssl.SSLCertVerificationError):
        message += "; SSL_CERT_FILE names the certificates to trust"
        return Failure("permanent", message, Usage(), unreachable=True)
    denied = isinstance(error, httpcore2.ProxyError) and cause.startswith(("403", "407"))
    return Failure("permanent" if denied else "transient", message, Usage(), unreachable=True)


def _root(error: BaseException) -> BaseException:
    """The libraries wrap what went wrong several times, in exceptions that say less."""
    for _ in range(8):
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif error.args and isinstance(error.args[0], BaseException):
            error = error.args[0]
        elif error.__cause__:
            error = error.__cause__
    return error


def _cause(error: Exception) -> str:
    if isinstance(error, httpcore2.ConnectTimeout):
        return f"no answer in {CONNECT_TIMEOUT_S}s"
    root = _root(error)
    if isinstance(root, ConnectionRefusedError):
        return "connection refused; is the server running?"
    return str(root) or type(root).__name__


def _one_line(message: str) -> str:
    """A server's words go to a terminal, so they lose their control characters."""
    words = " ".join(message.split())
    line = "".join(char if char.isprintable() else " " for char in words[:MESSAGE_CHARS_MAX])
    return line + ("…" if len(words) > MESSAGE_CHARS_MAX else "")
