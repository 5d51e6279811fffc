"""The tools of one tree, and the openings that offer them to its runs."""

from collections.abc import Collection, Mapping
from typing import Any

from outlayd.agent import wording
from outlayd.agent.conversations import Conversations
from outlayd.agent.records import TreeRecord
from outlayd.conversation.entries import Opening
from outlayd.providers.messages import Prefix, ToolSpec
from outlayd.tools.access import offered
from outlayd.tools.base import Effect, ToolOf
from outlayd.workspace.workspace import Workspace

_ALWAYS_OFFERED = ("report", "helper")  # by effect


class Toolbox:
    def __init__(
        self,
        tools: Mapping[str, ToolOf[Any, Any]],
        workspace: Workspace,
        tree: TreeRecord,
        project_instructions: str,
        conversations: Conversations,
    ) -> None:
        self.tools = tools
        self.workspace = workspace
        self._conversations = conversations
        self._system = wording.SYSTEM
        if tree.instructions:
            self._system += f"\n\n{tree.instructions}"
        if project_instructions:
            self._system += wording.PROJECT.format(text=project_instructions)
        usable = [tool for tool in tools.values() if offered(tool, workspace.access)]
        self._specs = [
            ToolSpec(tool.name, tool.description, tool.parameters)
            for tool in usable
            if tree.tools is None or tool.name in tree.tools or tool.effect in _ALWAYS_OFFERED
        ]
        self.allowed = {spec.name for spec in self._specs}
        self.for_every_helper = {tool.name for tool in usable if tool.effect in ("read", "report")}
        self._openings: dict[frozenset[str], Opening] = {}

    def effect_of(self, name: str) -> Effect | None:
        """None if there is no such tool."""
        tool = self.tools.get(name)
        return tool.effect if tool else None

    def opening(self, names: Collection[str]) -> Opening:
        """Runs with the same tools share a prefix, byte for byte."""
        key = frozenset(names)
        if key not in self._openings:
            specs = tuple(spec for spec in self._specs if spec.name in key)
            self._openings[key] = self._conversations.opening_with(Prefix(self._system, specs))
        return self._openings[key]
