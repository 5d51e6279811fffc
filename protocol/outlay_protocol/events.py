"""What an attached client hears. All but `text_delta` and `status` are stored, with a `seq`."""

from typing import Annotated

from msgspec import Struct

from outlay_protocol.status import (
    Approval,
    LimitStatus,
    Pause,
    Raise,
    RunState,
    Status,
    TreeState,
    since,
)


class Event(Struct, tag_field="type"):
    pass


class TreeStarted(Event, tag="tree_started"):
    """A prompt's turn has come."""

    run: str
    prompt: str


class RunStarted(Event, tag="run_started"):
    """A helper was made."""

    run: str
    parent: str
    title: str
    grant: int | None


class Replied(Event, tag="replied"):
    """The whole text of a root's reply, which supersedes its deltas."""

    run: str
    text: str


class ToolStarted(Event, tag="tool_started"):
    """A run called a tool. After a restart, a read may start again under the same `call`."""

    run: str
    call: str
    tool: str
    summary: str


class ToolEnded(Event, tag="tool_ended", omit_defaults=True):
    """A tool call has its result. `output` is the end of a command's or an MCP tool's."""

    run: str
    call: str
    error: str | None = None
    diff: str | None = None
    output: Annotated[str | None, since(3)] = None


class Retrying(Event, tag="retrying"):
    """A model call failed, and will be made again at `at` (Unix seconds)."""

    run: str
    reason: str
    attempt: int
    attempts_max: int
    at: int


class RunEnded(Event, tag="run_ended"):
    """A helper ended."""

    run: str
    state: RunState
    reason: str | None


class Exhausted(Event, tag="exhausted"):
    """A step met a limit. `then` is the policy; `close` for a grant; or `refuse` for a script."""

    run: str
    limits: list[LimitStatus]
    then: str
    remedy: str


class Paused(Event, tag="paused"):
    """A pause was stored. The status has its figures as they change."""

    pause: Pause


class PauseClosed(Event, tag="pause_closed"):
    """`outcome` is a choice, `withdrawn` or `timed_out`."""

    pause: str
    outcome: str
    raises: list[Raise]


class ApprovalAsked(Event, tag="approval_asked"):
    """A write or a command waits for a person."""

    approval: Approval


class ApprovalClosed(Event, tag="approval_closed"):
    """`outcome` is `allow`, `always`, `deny`, `withdrawn` or `timed_out`."""

    approval: str
    outcome: str


class BudgetChanged(Event, tag="budget_changed"):
    """A person set limits."""

    text: str


class Noted(Event, tag="noted"):
    """Something the person should know, which is also in the status's `notes`."""

    text: str


class ScriptLogged(Event, tag="script_logged"):
    """A script called `ctx.log` or `print`. Since revision 2."""

    run: str
    text: str


class TreeEnded(Event, tag="tree_ended"):
    """A prompt is over, and its meter is final."""

    run: str
    state: TreeState
    answer: str | None
    scaled_down: bool
    error: str | None


class TextDelta(Event, tag="text_delta"):
    """Live only. Part of a root's reply, from character `offset`; 0 starts a reply afresh."""

    run: str
    offset: int
    text: str


class StatusUpdate(Event, tag="status"):
    """Live only. The whole status, a few times a second while it changes."""

    status: Status


def event_types() -> list[type[Event]]:
    return Event.__subclasses__()
