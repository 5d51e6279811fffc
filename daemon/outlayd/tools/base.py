"""What a tool is. A tool's failure is a result for the model, never the end of a run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from outlayd.workspace.person import Person
from outlayd.workspace.workspace import Workspace

# A `report` only tells of the run itself. A `helper` starts one, and a `script` calls other tools.
Effect = Literal["read", "write", "command", "report", "helper", "script"]

OUTPUT_BYTES_MAX = 24_000  # a result is paid for again on every later call of its conversation
EXACT_BYTES_MAX = 8_000_000


class ToolError(Exception):
    """Its message goes to the model as the call's result, and says what to do instead."""


class Output(Struct, frozen=True):
    text: str
    is_error: bool = False
    seen: tuple[str, str] | None = None  # a file's real path, and a stamp of how it now stands
    changed: str | None = None  # the path that was written, relative to the directory
    diff: str | None = None  # bounded, for clients to show
    bare: str | None = None  # the result alone, where `text` has more for the model
    is_json: bool = False  # a script gets it parsed
    ran_out: bool = False  # the error is a limit's


@dataclass(frozen=True, slots=True)
class Context:
    workspace: Workspace
    run: str
    seen: Mapping[str, str]  # every `Output.seen` that this conversation has had, the latest last
    person: Person
    # A script takes a result for data: it gets all of it with no remark added, or an error.
    exact: bool = False

    @property
    def bytes_max(self) -> int:
        return EXACT_BYTES_MAX if self.exact else OUTPUT_BYTES_MAX

    def cut(self, remark: str) -> str:
        """What follows a result that was too long. For a script it is an error."""
        if self.exact:
            raise ToolError(f"The result is too large. {remark}")
        return remark

    def empty(self, remark: str) -> str:
        """What stands for a result with nothing in it."""
        return "" if self.exact else remark


C_contra = TypeVar("C_contra", bound=Context, contravariant=True)
R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class ToolOf(Generic[C_contra, R_co]):
    """A row of the table of tools, by the context that it needs and what it returns."""

    name: str
    description: str
    parameters: Raw  # a JSON Schema
    effect: Effect
    parse: Callable[[str], Any]  # the model's JSON text to arguments; raises ToolError
    run: Callable[[C_contra, Any], Awaitable[R_co]]  # raises ToolError


Tool = ToolOf[Context, Output]  # one that needs only a workspace


def _schema_of(arguments: type[Struct]) -> Raw:
    """A struct's JSON Schema, without the parts that would only cost tokens."""
    schema = msgspec.json.schema_components([arguments])[1][arguments.__name__]
    kept = {key: schema[key] for key in ("type", "properties", "required")}
    for field in kept["properties"].values():
        if field.get("default", ...) is None:
            del field["default"]
        if "anyOf" in field:  # that it may be left out, `required` already says
            field.update(next(kind for kind in field.pop("anyOf") if kind["type"] != "null"))
    return Raw(msgspec.json.encode(kept))


def parser_of(arguments: type[Struct] | type[dict[str, Any]]) -> Callable[[str], Any]:
    decode = msgspec.json.Decoder(arguments, strict=False).decode

    def parse(text: str) -> Any:
        try:
            return decode(text.strip() or "{}")
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"Not run: bad arguments: {error}") from None

    return parse


def built_in(
    name: str,
    description: str,
    arguments: type[Struct],
    effect: Effect,
    run: Callable[[Context, Any], Awaitable[Output]],
) -> Tool:
    return Tool(name, description, _schema_of(arguments), effect, parser_of(arguments), run)


def printable(text: str) -> str:
    """Text that can be stored and sent, even if it holds a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def cut_output(text: str, bytes_max: int = OUTPUT_BYTES_MAX) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) <= bytes_max:
        return data.decode()
    return f"{data[:bytes_max].decode(errors='ignore')}\n[Cut: {len(data) - bytes_max} more bytes]"
