"""What is stored of sessions, trees, runs and questions, and the ids that clients see."""

import re
from typing import Literal

from msgspec import Struct, field

from outlay_protocol.errors import Refusal
from outlay_protocol.status import Access, Raise
from outlayd.config import SandboxConfig
from outlayd.providers.models import Model
from outlayd.workspace.person import Question

Ending = Literal["done", "failed", "stopped"]
Kind = Literal["session", "run", "pause", "approval", "notice", "schedule"]
_LETTERS = {"schedule": "c"}  # for cron; the other kinds go by their first


class Record(Struct, kw_only=True, omit_defaults=True):
    id: int


class SessionRecord(Record, kw_only=True):
    directory: str
    title: str
    account: int
    pool: int
    updated_at: int
    last_tree: int = 0  # not one that was stopped in the queue
    # What the person chose for an earlier prompt holds for later ones.
    agent: str | None = None
    preset: str | None = None
    model: str | None = None
    helper_model: str | None = None
    always: list[str] = []  # kinds of approval that are no longer asked
    prompt_ends: list[tuple[int, int]] = []  # the entries and the events after each prompt
    deleted: bool = False


class TreeRecord(Record, kw_only=True):
    """Its id is its root run's."""

    session: int
    account: int
    prompt: str | None  # None once it is in the conversation
    script: str | None = None  # a script root's source; empty once it is in the conversation
    handoff: bool = False
    models: dict[str, Model]
    helper_model: str
    instructions: str = ""
    tools: list[str] | None = None
    access: Access
    sandboxed: bool
    attended: bool
    tied: bool = False  # it stops if its client goes
    environment: dict[str, str]  # the few variables that commands need after a restart
    variable_digests: dict[str, str | None] = {}  # of the secret ones that it needs
    key_variables: list[str] = []  # no command gets these
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    timeout_ms: int | None  # how long a question waits
    pause: int | None = None
    last_pause: int | None = None
    scaled_down: bool = False
    notes: list[str] = []
    error_code: str | None = None
    raises: list[Raise] = []
    files_changed: list[str] = []
    flagged: list[str] = []  # files that other programs run, and that it changed unasked
    started_at: int = 0


class RunRecord(Record, kw_only=True):
    parent: int | None = None
    call: tuple[int, ...] = ()  # the parent's step that made it, then the call's place
    title: str
    model: str
    grant: int | None = None
    output_schema: str | None = None
    tokens: int = 0
    nanos: int = 0
    context_tokens: int = 0
    said: str = ""  # its last words
    mail: list[str] = []  # messages from the person that it has yet to read
    approval: int | None = None
    closing: str | None = None  # why it must now write up what it has
    needs_full_output: bool = False  # a shrunken cap cut its last reply off
    failure: str | None = None  # of its last model call
    bad_answers: int = 0
    overflows: int | None = None  # while it must compact: how often the context has overflowed
    ending: Ending | None = None
    reason: str | None = None  # why it ended before it had finished
    ran_out: bool = False  # that reason is a limit
    answer: str | None = None


class QuestionRecord(Record, kw_only=True):
    """A pause, or with `asks`, an approval."""

    session: int
    tree: int
    run: int
    opened_at: int
    asks: Question | None = None
    outcome: str | None = None


def name_of(kind: Kind, id_: int) -> str:
    return f"{_LETTERS.get(kind, kind[0])}_{id_}"


def id_of(kind: Kind, name: str) -> int:
    if not (match := re.fullmatch(f"{_LETTERS.get(kind, kind[0])}_([1-9][0-9]{{0,15}})", name)):
        raise unknown(kind, name)
    return int(match[1])


def unknown(kind: Kind, name: str) -> Refusal:
    command = {"session": "sessions", "schedule": "schedule list", "run": "status"}.get(
        kind, "inbox"
    )
    return Refusal("not_found", f"no {kind} {name!r}; `outlay {command}` lists them")
