"""A run at work: what the loop and the tools are handed."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import trio

from outlayd.agent import conversations
from outlayd.agent.conversations import Conversations
from outlayd.agent.run import Run
from outlayd.agent.toolbox import Toolbox
from outlayd.agent.tree import Tree
from outlayd.conversation.conversation import Conversation
from outlayd.drain import Drain
from outlayd.metering import waits
from outlayd.metering.waits import Wait
from outlayd.providers.credentials import Credentials
from outlayd.providers.models import Model
from outlayd.providers.transport import Transport
from outlayd.workspace.person import Question


@dataclass(frozen=True, slots=True)
class Equipment:
    """What all the runs of one tree work with."""

    toolbox: Toolbox
    conversations: Conversations
    transport: Transport
    drain: Drain
    commit: Callable[[], Awaitable[None]]
    log: Path  # the daemon's, to name in an internal error
    # A model that an agent names for a helper. Raises Refusal.
    find_model: Callable[[str], Awaitable[tuple[Model, Credentials]]]


@dataclass(frozen=True, slots=True)
class Agent:
    tree: Tree
    run: Run
    conversation: Conversation
    equipment: Equipment
    nursery: trio.Nursery  # its jobs' tasks, which end with its own
    drive_helper: Callable[[Run, Conversation], Awaitable[None]]

    @property
    def is_script(self) -> bool:
        return self.tree.is_script(self.run)

    @property
    def tool_names(self) -> list[str]:
        """A conversation keeps listing tools that a later prompt has taken away."""
        allowed = self.equipment.toolbox.allowed
        return [tool.name for tool in self.conversation.prefix.tools if tool.name in allowed]


def conversation_id(tree: Tree, run: Run) -> int:
    if run.parent:
        return conversations.id_of_helpers(run.id)
    return conversations.id_of_sessions(tree.record.session)


class Attendant:
    """The person, as one run's tools reach them."""

    __slots__ = ("_run", "_tree")

    def __init__(self, tree: Tree, run: Run) -> None:
        self._tree = tree
        self._run = run

    @property
    def attends(self) -> bool:
        return self._tree.approvals.attended

    @property
    def allowed_kinds(self) -> Collection[str]:
        return self._tree.approvals.standing.allowed_kinds

    async def answer_to(self, question: Question) -> str:
        """An approval's outcome, or `unattended`."""
        approval = self._tree.approvals.request(self._run.id, question)
        if isinstance(approval, str):
            return approval
        wait = Wait(waits.APPROVAL, question.summary, lambda: approval.outcome != "open")
        with self._run.payer.waiting(wait):
            while not wait.is_over():
                await self._tree.feed.until_woken()
        return approval.outcome

    async def allows(self, question: Question) -> bool:
        return is_allowing(await self.answer_to(question))

    def note(self, text: str) -> None:
        self._tree.notes.add(text)

    def flag(self, path: str) -> None:
        self._tree.notes.flag(path)


def is_allowing(answer: str) -> bool:
    return answer in ("allow", "always")
