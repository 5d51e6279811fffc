"""What the daemon reports. Dollars are decimal strings; `null` is no limit, or an unknown cost."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from outlay_protocol.amounts import Unit

LimitName = Literal["tokens", "usd", "helper_tokens", "children", "depth", "time", "grant"]
Source = Literal["session", "agent", "config", "environment", "preset", "parent", "default"]
Policy = Literal["pause", "finish", "fail"]
Choice = Literal["continue", "finish", "stop"]
Access = Literal["read-only", "ask", "workspace", "full"]
TreeState = Literal["running", "paused", "done", "failed", "stopped"]
RunState = Literal["running", "waiting", "done", "failed", "stopped"]

UNITS: dict[LimitName, Unit] = {
    "tokens": "tokens",
    "usd": "usd",
    "helper_tokens": "tokens",
    "children": "count",
    "depth": "count",
    "time": "time",
    "grant": "tokens",
}


def since(revision: int) -> Meta:
    return Meta(extra_json_schema={"x-since": revision})


class Amounts(Struct):
    """`depth`, `children` and `seconds` are a tree's; `floor` and `ceiling` are the pool's."""

    tokens: int | None = None
    usd: str | None = None
    depth: int | UnsetType = UNSET
    children: int | UnsetType = UNSET
    seconds: int | UnsetType | None = UNSET
    floor: int | UnsetType | None = UNSET
    ceiling: int | UnsetType | None = UNSET


class AccountStatus(Struct):
    """`used` includes `estimated`. `remaining` is limit - used - held, and includes `set_aside`."""

    limits: Amounts
    used: Amounts
    held: Amounts
    estimated: Amounts
    set_aside: Amounts
    remaining: Amounts
    source: str
    sources: dict[str, str]


class Budget(Struct):
    """The three accounts that a person sets."""

    session: AccountStatus
    helpers: AccountStatus
    tree: AccountStatus
    preset: str


class LimitStatus(Struct):
    """One limit, in its own unit: tokens, dollars, a count or seconds."""

    name: LimitName
    limit: int | str
    used: int | str
    set_aside: int | str
    source: str
    text: str


class Raise(Struct):
    """What an answer to a pause adds to a limit, in that limit's unit."""

    name: LimitName
    amount: int | str
    text: str


class Pause(Struct):
    """The pause card. `commands` has the command line for `continue`, `finish` and `stop`.

    `estimate_text` completes "Going on should cost".
    """

    id: str
    exhausted: list[LimitName]
    limits: list[LimitStatus]
    done: list[str]
    remains: list[str]
    estimate: Amounts
    estimate_text: str
    raises: list[Raise]
    commands: dict[str, str]
    expires_at: int | None


class Approval(Struct):
    """A write or a command that waits for a person."""

    id: str
    run: str
    kind: str
    summary: str
    detail: str


class RunStatus(Struct):
    """`tokens` and `usd` are the run's own calls; `grant_used` includes its descendants'.

    `waiting_for` is `helpers`, `slot`, `budget`, `pause`, `approval`, `retry`, `key`, `queue`,
    `client` or `sleep`. `context_used` is its conversation's tokens, as of its last reply.
    """

    id: str
    parent: str | None
    title: str
    model: str
    state: RunState
    waiting_for: str | None
    detail: str | None
    tokens: int
    usd: str | None
    grant: int | None
    grant_used: int | None
    context_used: int
    context_limit: int | None


class Status(Struct):
    """A session, and one of its trees. `partial` is what an unfinished tree had found.

    `last_pause` is the id of the tree's latest pause, open or not. Since revision 2, `queued` has
    the roots of the prompts that wait their turn, and `seq` is that of the latest stored event.
    """

    session: str
    run: str | None
    state: TreeState
    answer: str | None
    partial: str | None
    scaled_down: bool
    notes: list[str]
    error: str | None
    error_code: str | None
    budget: Budget
    pause: Pause | None
    last_pause: str | None
    approvals: list[Approval]
    runs: list[RunStatus]
    directory: str
    access: Access
    sandboxed: bool
    queued: list[RunStatus] = []
    seq: int = 0


class SessionSummary(Struct):
    session: str
    title: str
    directory: str
    state: TreeState
    used: Amounts
    updated_at: int


class Spend(Struct):
    """`tokens` is the sum of the four billed counts and `estimated_tokens`."""

    calls: int
    tokens: int
    usd: str | None
    uncached_input: int
    cache_read: int
    cache_write: int
    output: int
    estimated_tokens: int
    estimated_usd: str


class RunReceipt(Struct):
    """`own` is the sum of `causes`; `total` adds the run's descendants."""

    id: str
    parent: str | None
    session: str
    title: str
    model: str
    causes: dict[str, Spend]
    own: Spend
    total: Spend


class Receipt(Struct):
    """Every call on a session's account, which its forks and handoffs share."""

    session: str
    total: Spend
    causes: dict[str, Spend]
    cache_hit_percent: int | None
    runs: list[RunReceipt]
    raises: list[Raise]
    files_changed: list[str]


class ModelInfo(Struct):
    """Prices are dollars for a million tokens."""

    name: str
    input_usd: str | None
    output_usd: str | None
    context_tokens: int | None
    default: bool


class Schedule(Struct):
    """`next` has its coming firings. `skipped` counts those that met the last one still working.

    `zone` is the `TZ` that `cron` is read in, and null for the machine's own.
    """

    id: str
    cron: str
    title: str
    directory: str
    agent: str | None
    next: list[int]
    most_per_firing: Amounts
    most_per_day: Amounts
    last_session: str | None
    skipped: int
    zone: Annotated[str | None, since(3)] = None


class InboxItem(Struct):
    """`command` is the command line that deals with it.

    `kind` is `pause`, `approval` or `key` for what waits, and `failed`, `scaled_down` or
    `not_started` for a notice.
    """

    id: str
    kind: str
    session: str | None
    title: str
    directory: str
    text: str
    command: str
    at: int


class Message(Struct, omit_defaults=True):
    """One message of an exported conversation."""

    role: Literal["user", "assistant", "tool_call", "tool_result"]
    text: str
    tool: str | None = None


class Transcript(Struct):
    """`run` is null for the session's own conversation."""

    run: str | None
    title: str
    messages: list[Message]
