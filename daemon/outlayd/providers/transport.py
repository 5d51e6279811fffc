"""One attempt at one model call. Retries belong to the caller, as each needs a hold of its own."""

from collections.abc import Callable

import trio
from msgspec import structs

from outlay_protocol import amounts
from outlayd.providers.connections import Broken, Connections, NotSent, Response, Target, target
from outlayd.providers.credentials import Credentials
from outlayd.providers.formats import FORMATS, errors
from outlayd.providers.formats.assembly import Assembly
from outlayd.providers.messages import Failure, Reply, Usage
from outlayd.providers.models import Model

ERROR_BYTES_MAX = 65_536
ERROR_TIMEOUT_S = 10
USAGE_TIMEOUT_S = 30  # from the stop reason to the usage
HANG_UP_TIMEOUT_S = 1  # from the last event to the end of the body, which frees the connection
SILENCES_MAX = 12  # a whole call may last this many times the silence that it is allowed
DEADLINE_STEP_S = 0.01  # events come in bursts, and moving the deadline for each one is slow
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
            outcome = await self._call(model, self._target(model, credentials), body, on_text)
        except NotSent as error:
            through = " through the proxy (see NO_PROXY)" if credentials.route.proxy else ""
            message = f"{model.name}: cannot reach {model.base_url}{through}: {error}"
            kind: errors.Kind = "permanent" if error.permanent else "transient"
            outcome = Failure(kind, message, Usage(), unreachable=True)
        if isinstance(outcome, Reply):
            return outcome
        return structs.replace(outcome, message=_one_line(credentials.redact(outcome.message)))

    def close(self) -> None:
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
        self, model: Model, to: Target, body: bytes, on_text: Callable[[str], None]
    ) -> Reply | Failure:
        stream = FORMATS[model.api].stream(model, body)
        try:
            async with self._connections.request(to, body, model.silence_ms / 1000) as response:
                if response.status >= 300:
                    return await _refusal(model, response)
                return await _read(response, stream, on_text)
        except Broken as error:
            return stream.outcome(f"the connection broke: {error}")
        except trio.TooSlowError:
            limit = amounts.show(model.silence_ms, "time")
            return stream.outcome(
                f"the reply timed out (providers.{model.provider}.timeout is {limit})"
            )


async def _read(
    response: Response, stream: Assembly, on_text: Callable[[str], None]
) -> Reply | Failure:
    """Feeds the stream, and moves the deadline only when the reply gets on."""
    timer = response.timer
    silence_s = stream.model.silence_ms / 1000
    latest = trio.current_time() + silence_s * SILENCES_MAX
    opening = b""  # what came before the first event, which may be a plain document
    size = 0
    async for chunk in response.chunks:
        if stream.done:
            break  # that was not the end, and the connection is not worth reading on for
        if text := stream.feed(chunk):
            on_text(text)
        if not stream.began and len(opening) < ERROR_BYTES_MAX:
            opening += chunk
        if stream.done:
            timer.relative_deadline = HANG_UP_TIMEOUT_S
        elif stream.stopped:
            timer.deadline = min(timer.deadline, trio.current_time() + USAGE_TIMEOUT_S)
        elif stream.size > size:
            size = stream.size
            deadline = min(latest, trio.current_time() + silence_s)
            if abs(deadline - timer.deadline) > DEADLINE_STEP_S:
                timer.deadline = deadline
    if not stream.began and opening.lstrip().startswith((b"{", b"[", b"<")):
        return errors.from_plain_body(stream.model, opening[:ERROR_BYTES_MAX])
    return stream.outcome()


async def _refusal(model: Model, response: Response) -> Failure:
    body = b""  # the status is enough to judge by
    response.timer.deadline = float("inf")
    with trio.move_on_after(ERROR_TIMEOUT_S):
        body = await response.read_up_to(ERROR_BYTES_MAX)
    headers = {name.lower(): value for name, value in response.headers}
    return errors.from_status(model, response.status, headers, body)


def _one_line(message: str) -> str:
    """A server's words go to a terminal, so they lose their control characters."""
    words = " ".join(message.split())
    line = "".join(char if char.isprintable() else " " for char in words[:MESSAGE_CHARS_MAX])
    return line + ("…" if len(words) > MESSAGE_CHARS_MAX else "")
