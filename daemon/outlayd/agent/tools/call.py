"""One call of a tool, as the tools that act on runs see it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from outlayd.agent import wording
from outlayd.agent.agent import Agent
from outlayd.agent.records import CallKey
from outlayd.conversation.entries import Place, is_in_script
from outlayd.text import one_line
from outlayd.tools.base import Context, Output, ToolError, ToolOf


@dataclass(frozen=True, slots=True, kw_only=True)
class Call(Context):
    agent: Agent
    place: Place
    # The arguments of the delegations that are next in line, this one's first if it is one.
    upcoming: Sequence[str] = ()

    @property
    def key(self) -> CallKey:
        return self.agent.conversation.step, *self.place

    @property
    def is_a_scripts(self) -> bool:
        return is_in_script(self.place)


class Later(NamedTuple):
    """The call has started a job. Its caller may go on to other calls, and wait for this later."""

    output: Callable[[], Awaitable[Output]]


Row = ToolOf[Call, Output | Later]


class Unaffordable(ToolError):
    """A limit kept the call from being made."""


def no_such_tool(agent: Agent, name: str) -> ToolError:
    names = ", ".join(agent.tool_names)
    return ToolError(wording.NO_SUCH_TOOL.format(name=one_line(name, 80), names=names))
