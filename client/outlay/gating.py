"""What a daemon of some revision understands."""

from typing import Any

import msgspec

from outlay.errors import CapabilityUnavailable
from outlay_protocol import commands
from outlay_protocol.commands import Command, field_revisions, tag_of
from outlay_protocol.framing import Hello

_REMEDY = "Run `outlay daemon restart` to upgrade it; no work is lost."


def supports(hello: Hello, kind: type[Command[Any]], field: str | None = None) -> bool:
    if field is not None and field not in kind.__struct_fields__:
        raise ValueError(f"{tag_of(kind)} has no field {field!r}")
    return hello.protocol == commands.PROTOCOL and _needs(kind, field) <= hello.revision


def require(hello: Hello, command: Command[Any]) -> None:
    """A field at its default is not written, so it needs nothing."""
    kind = type(command)
    if hello.protocol != commands.PROTOCOL:
        message = (
            f"the daemon speaks protocol {hello.protocol}, and this client {commands.PROTOCOL}"
        )
        raise _unavailable(f"{message}. Stop it with `kill {hello.pid}`; no work is lost.")
    if hello.revision >= commands.REVISION:
        return
    for field in (None, *msgspec.to_builtins(command, enc_hook=str)):
        if (needed := _needs(kind, field)) > hello.revision:
            what = f"`{tag_of(kind)}`" + (f" with `{field}`" if field else "")
            raise _unavailable(
                f"{what} needs protocol revision {needed}, and the running daemon "
                f"({hello.version}) has revision {hello.revision}. {_REMEDY}"
            )


def _needs(kind: type[Command[Any]], field: str | None) -> int:
    return field_revisions(kind).get(field, kind.since) if field else kind.since


def _unavailable(message: str) -> CapabilityUnavailable:
    return CapabilityUnavailable("capability_unavailable", message)
