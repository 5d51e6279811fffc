"""The tools of one tree, and the prefixes that offer them."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Raw

from outlay_protocol.errors import Refusal
from outlayd.config import Config
from outlayd.providers.keys import key_variables
from outlayd.providers.messages import Prefix, ToolSpec
from outlayd.runs import wording
from outlayd.runs.entries import Opening
from outlayd.tools.access import offered
from outlayd.tools.base import Tool, Workspace
from outlayd.tools.table import BUILT_IN
from outlayd.workspace.homes import Homes

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree


def _spec(name: str, description: str, required: list[str], **properties: object) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name, description, Raw(msgspec.json.encode(schema)))


def _own_tools() -> list[ToolSpec]:
    text, number = {"type": "string"}, {"type": "integer"}
    return [
        _spec("budget", "Your limits, what is used and what remains.", []),
        _spec(
            "delegate",
            "Start a helper and get its result. token_budget sets tokens aside for it alone: a "
            "number or [least, most]; without one it shares yours. It can read; tools names more "
            "of yours for it. output is a JSON Schema for its answer.",
            ["brief"],
            brief=text,
            title=text,
            token_budget={"anyOf": [number, {"type": "array", "items": number}]},
            tools={"type": "array", "items": text},
            model=text,
            output={"type": "object"},
        ),
        _spec("run_script", wording.RUN_SCRIPT, ["source"], source=text),
    ]


def check_tool_names(names: Iterable[str], config: Config) -> None:
    known = [*BUILT_IN, *(spec.name for spec in _own_tools())]
    for name in names:
        if name not in known and name.partition("__")[0] not in config.mcp:
            raise Refusal("bad_config", f"no tool {name!r}: choose from {', '.join(known)}")


def workspace_of(tree: "Tree", config: Config) -> Workspace:
    """The client's environment, less each variable that is named for a key or holds one."""
    environment, keys = tree.environment, key_variables(config)
    secrets = {environment.get(name) for name in keys}
    secrets |= {credentials.key for credentials in tree.credentials.values()}
    secrets = {secret for secret in secrets if secret and len(secret) >= 8}
    safe = {
        name: value
        for name, value in environment.items()
        if name not in keys and not any(secret and secret in value for secret in secrets)
    }
    homes = Homes(tree.host.home, environment)
    return Workspace(Path(tree.session.record.directory), tree.record.access, homes, safe)


class Toolbox:
    def __init__(
        self, tree: "Tree", workspace: Workspace, instructions: str, extra: Mapping[str, Tool]
    ) -> None:
        self._host, self.workspace = tree.host, workspace
        self.tools = {**BUILT_IN, **extra}
        self._system = wording.SYSTEM
        if tree.record.instructions:
            self._system += f"\n\n{tree.record.instructions}"
        if instructions:
            self._system += wording.PROJECT.format(text=instructions)
        usable = [tool for tool in self.tools.values() if offered(tool, workspace.access)]
        self._specs = [ToolSpec(tool.name, tool.description, tool.parameters) for tool in usable]
        self._specs += _own_tools()
        if tree.record.tools is not None:
            named = {*tree.record.tools, "budget", "delegate"}
            self._specs = [spec for spec in self._specs if spec.name in named]
        self.allowed = {spec.name for spec in self._specs}
        self.for_every_helper = {tool.name for tool in usable if tool.effect == "read"} | {"budget"}
        self._openings: dict[frozenset[str] | None, Opening] = {}

    def opening(self, names: Collection[str] | None = None) -> Opening:
        """Runs with the same tools share a prefix, byte for byte. None is all of them."""
        key = None if names is None else frozenset(names)
        if key not in self._openings:
            specs = tuple(spec for spec in self._specs if key is None or spec.name in key)
            self._openings[key] = Opening(self._host.save_prefix(Prefix(self._system, specs)))
        return self._openings[key]
