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
from outlayd.tools.base import Tool
from outlayd.tools.table import BUILT_IN, built_in_for
from outlayd.workspace import masks
from outlayd.workspace.workspace import Workspace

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
    record, variables = tree.record, tree.variables
    key_names = key_variables(config).union(record.key_variables)

    def keys() -> dict[str, str]:
        named = key_names.intersection(variables.values)
        found = {variables.values[name].strip(): name for name in named}
        found |= {credentials.key: "API_KEY" for credentials in tree.credentials.values()}
        return {value: name for value, name in found.items() if masks.is_distinctive(value)}

    in_use = [credentials.key for credentials in tree.credentials.values()]
    return tree.host.workspaces.open(
        record.session,
        Path(tree.session.record.directory),
        record.access,
        variables.without_keys(key_names, in_use),
        sandboxed=record.sandboxed,
        settings=record.sandbox,
        upstream=variables.route_to,
        keys=keys,
    )


class Toolbox:
    def __init__(
        self, tree: "Tree", workspace: Workspace, instructions: str, extra: Mapping[str, Tool]
    ) -> None:
        self._host, self.workspace = tree.host, workspace
        self.tools = {**built_in_for(workspace, attended=tree.record.attended), **extra}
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
