"""The command table. Dispatch, gating, the schema and the reference page all derive from it.

A command is one class: its tag, its fields, its result type, and whether it is a `Query` or a
`Change`. One added after revision 1 sets `since`; a later field is `Annotated[T, since(N)]` with a
default. Amounts are taken as people type them (`"400k"`, `"off"`) or as integers.
"""

from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, get_args, get_type_hints

from msgspec import Meta, Struct

from outlay_protocol.status import (
    Access,
    Budget,
    Choice,
    InboxItem,
    ModelInfo,
    Policy,
    Receipt,
    Schedule,
    SessionSummary,
    Status,
    Transcript,
    since,
)

PROTOCOL = 1
REVISION = 3
SCHEMA_ID = "d989882d00579dd6"  # `make schema` sets it

R = TypeVar("R")
Typed = int | str
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Command(
    Struct,
    Generic[R],
    tag_field="type",
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
):
    since: ClassVar[int] = 1
    id: Name | int | None = None


class Query(Command[R], kw_only=True):
    pass


class Change(Command[R], kw_only=True):
    key: Name | None = None


class Done(Struct):
    pass


class Attached(Struct):
    """The status as of event `seq`."""

    status: Status
    seq: int


class Sessions(Struct):
    sessions: list[SessionSummary]


class Models(Struct):
    models: list[ModelInfo]


class Defaults(Struct):
    """What config.toml, at `path`, gives new sessions."""

    path: str
    settings: dict[str, str]


class Export(Struct):
    session: str
    conversations: list[Transcript]


class Schedules(Struct):
    schedules: list[Schedule]


class Inbox(Struct):
    """`more` counts the older notices that are left out."""

    items: list[InboxItem]
    more: int


class DaemonStatus(Struct):
    pid: int
    socket: str
    version: str
    revision: int
    live_trees: int
    calls_in_flight: int
    parallel: int
    cpu_ms: int
    log: str


class Limits(Change[R], kw_only=True):
    tokens: Typed | None = None
    usd: Typed | None = None
    helper_tokens: Typed | None = None
    floor: Typed | None = None
    ceiling: Typed | None = None
    preset: Name | None = None
    depth: Typed | None = None
    children: Typed | None = None
    time: Typed | None = None


class StartRun(Limits[Status], tag="start_run", kw_only=True):
    """Start a prompt in a new session in `directory`, or queue it in `session`.

    `environment` supplies keys and is never stored. With `attended` false, approvals are denied.
    `default_on_exhausted` holds where neither `on_exhausted` nor the `agent` gives a policy.
    With `script`, that source is the root, and the prompt, which may be empty, is its input.
    With `stop_on_disconnect`, losing this connection stops the tree, until a `detach` or the
    answer to a `wait`.
    """

    prompt: str
    directory: str | None = None
    session: Name | None = None
    environment: dict[str, str] = {}
    model: Name | None = None
    helper_model: Name | None = None
    on_exhausted: Policy | None = None
    default_on_exhausted: Policy = "pause"
    access: Access = "read-only"
    attended: bool = True
    stop_on_disconnect: bool = False
    agent: Annotated[Name | None, since(2)] = None
    script: Annotated[str | None, since(2)] = None


class CreateSession(Limits[Status], tag="create_session", kw_only=True):
    """A session with no prompt yet, and unlisted until it has one.

    `depth`, `children` and `time` are refused, as they are set for one prompt.
    """

    directory: str
    environment: dict[str, str] = {}


class GetStatus(Query[Status], tag="get_status", kw_only=True):
    """A session's current tree, or the one whose root is `run`."""

    session: Name
    run: Name | None = None


class Wait(Query[Status], tag="wait", kw_only=True):
    """As `get_status`, once that tree has ended or paused. Other commands may pass it.

    With `stop_on_disconnect`, losing this connection before the answer stops the tree.
    """

    session: Name
    run: Name | None = None
    stop_on_disconnect: bool = False


class Attach(Query[Attached], tag="attach", kw_only=True):
    """Hear a session's events: those after `after`, or from now on.

    `live` false leaves out the events that are not stored.
    """

    session: Name
    after: Count | None = None
    live: bool = True


class Detach(Query[Done], tag="detach", kw_only=True):
    """Stop hearing a session's events, and leave its trees running when this connection ends."""

    session: Name


class ListSessions(Query[Sessions], tag="list_sessions", kw_only=True):
    """The latest sessions first, of one directory or of all."""

    directory: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 20


class GetTokenBudgetStatus(Query[Budget], tag="get_token_budget_status", kw_only=True):
    """A session's meter."""

    session: Name


class SetTokenBudget(Limits[Budget], tag="set_token_budget", kw_only=True):
    """Set totals; `"off"` removes one. `depth`, `children` and `time` are the live tree's."""

    session: Name


class GetDefaultBudget(Query[Defaults], tag="get_default_budget", kw_only=True):
    """The limits that config.toml gives new sessions."""


class SetDefaultBudget(Limits[Defaults], tag="set_default_budget", kw_only=True):
    """Write limits for new sessions to config.toml. `depth`, `children` and `time` are refused."""


class ResumePause(Change[Status], tag="resume_pause", kw_only=True):
    """Answer a pause. `continue` adds `tokens`, `usd` or `more`, which is in the exhausted unit.

    A blocking limit that is given no amount is raised by its original size.
    """

    pause: Name
    choice: Choice
    tokens: Typed | None = None
    usd: Typed | None = None
    more: Typed | None = None


class AnswerApproval(Change[Status], tag="answer_approval", kw_only=True):
    """Answer an approval. `always` allows its kind for the rest of the session."""

    approval: Name
    choice: Literal["allow", "always", "deny"]


class Stop(Change[Status], tag="stop", kw_only=True):
    """Stop all of a session's trees, or one run and its descendants."""

    session: Name
    run: Name | None = None


class SendMessage(Change[Status], tag="send_message", kw_only=True):
    """Give a live run, by default the root, a message that it reads at its next step."""

    session: Name
    text: str
    run: Name | None = None


class Fork(Change[Status], tag="fork", kw_only=True):
    """A new session on the same accounts, with the conversation up to the end of prompt `at`."""

    session: Name
    at: Count | None = None


class Handoff(Change[Status], tag="handoff", kw_only=True):
    """A new session on the same accounts. Its first tree writes the summary that it starts from."""

    session: Name
    environment: dict[str, str] = {}
    on_exhausted: Policy = "pause"


class DeleteSession(Change[Done], tag="delete_session", kw_only=True):
    """Delete an idle session. What it spent stays on accounts that other sessions share."""

    session: Name


class ExportSession(Query[Export], tag="export_session", kw_only=True):
    """A session's conversation and its helpers', or only helper `run`'s. Nothing is trimmed."""

    session: Name
    run: Name | None = None


class ProvideKeys(Query[Done], tag="provide_keys", kw_only=True):
    """Offer an environment to runs that lost their key in a restart. Only the same key is taken."""

    environment: dict[str, str]


class GetReceipt(Query[Receipt], tag="get_receipt", kw_only=True):
    """Where the money went."""

    session: Name


class ListModels(Query[Models], tag="list_models", kw_only=True):
    """The models that this environment and config.toml can use."""

    environment: dict[str, str] = {}


class AddSchedule(Limits[Schedule], tag="add_schedule", kw_only=True):
    """Start a prompt or a script at each time of `cron`, unattended and in a new session.

    Only the variables of `environment` that hold no secret are kept. `TZ` gives the zone.
    """

    since: ClassVar[int] = 2
    cron: Name
    directory: str
    prompt: str = ""
    script: str | None = None
    agent: Name | None = None
    environment: dict[str, str] = {}
    model: Name | None = None
    helper_model: Name | None = None
    access: Access = "read-only"


class ListSchedules(Query[Schedules], tag="list_schedules", kw_only=True):
    """Every schedule."""

    since: ClassVar[int] = 2


class RemoveSchedule(Change[Done], tag="remove_schedule", kw_only=True):
    """Remove a schedule. A firing that has started goes on."""

    since: ClassVar[int] = 2
    schedule: Name


class RunSchedule(Change[Status], tag="run_schedule", kw_only=True):
    """Fire a schedule now, exactly as its time would."""

    since: ClassVar[int] = 2
    schedule: Name


class GetInbox(Query[Inbox], tag="get_inbox", kw_only=True):
    """All that waits for a person, then the latest `limit` notices."""

    since: ClassVar[int] = 2
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50


class DismissNotices(Change[Done], tag="dismiss_notices", kw_only=True):
    """Take the notice `through`, and all before it, out of the inbox."""

    since: ClassVar[int] = 2
    through: Name


class GetDaemonStatus(Query[DaemonStatus], tag="get_daemon_status", kw_only=True):
    """The daemon's own state."""


class Shutdown(Change[Done], tag="shutdown", kw_only=True):
    """Admit no new step, drain for up to 60 s, and exit. `restarting` is passed on to clients."""

    restarting: bool = False


@cache
def command_table() -> dict[str, type[Command[Any]]]:
    """Every command in this module, by its tag."""
    classes = (kind for kind in globals().values() if isinstance(kind, type))
    return {tag: kind for kind in classes if issubclass(kind, Command) and (tag := tag_of(kind))}


def tag_of(kind: type[Struct]) -> str | None:
    """A class's own tag. A base that only carries fields has its name for one."""
    tag = kind.__struct_config__.tag
    return tag if isinstance(tag, str) and tag != kind.__name__ else None


def result_type(kind: type[Command[R]]) -> type[R]:
    result: type[R] = get_args(kind.__orig_bases__[0])[0]  # type: ignore[attr-defined]
    return result


@cache
def field_revisions(kind: type[Command[Any]]) -> dict[str, int]:
    """The fields that were added after their command, and in which revision."""
    return {
        name: meta.extra_json_schema["x-since"]
        for name, hint in get_type_hints(kind, include_extras=True).items()
        for meta in getattr(hint, "__metadata__", ())
        if meta.extra_json_schema
    }
