"""What is stored of trees and runs."""

from typing import ClassVar, Literal

from msgspec import Struct, field

from outlay_protocol.status import Access
from outlayd.config import SandboxConfig
from outlayd.providers.models import Model

TITLE_CHARS_MAX = 60


# A run's phase. `run.py` has the moves between them.


class Working(Struct, frozen=True, tag="working"):
    """It takes turns with its model."""


class AskingInFull(Struct, frozen=True, tag="asking in full"):
    """The budget cut its last reply off, so it asks again when its whole output cap fits."""


class Compacting(Struct, frozen=True, tag="compacting"):
    """It must summarise its conversation before it goes on."""

    overflows: int  # how often the model has refused the conversation as too long
    asks_in_full: bool = False  # it goes back to that phase afterwards


class Closing(Struct, frozen=True, tag="closing"):
    """A limit has run out, and it must write up what it has."""

    reason: str


class Done(Struct, frozen=True, tag="done"):
    state: ClassVar[Literal["done"]] = "done"
    reason: ClassVar[None] = None
    ran_out: ClassVar[bool] = False
    text: str  # its answer


class CutShort(Struct, frozen=True, tag="cut short"):
    """It answered, though it had not finished."""

    state: ClassVar[Literal["done"]] = "done"
    text: str
    reason: str
    ran_out: bool = False  # that reason is a limit


class Stopped(Struct, frozen=True, tag="stopped"):
    state: ClassVar[Literal["stopped"]] = "stopped"
    text: str  # what it had found
    reason: str
    ran_out: bool = False


class Failed(Struct, frozen=True, tag="failed"):
    state: ClassVar[Literal["failed"]] = "failed"
    text: str  # what it had found
    reason: str
    code: str
    ran_out: bool = False


class Erased(Struct, frozen=True, tag="erased"):
    """Its session was deleted. It is kept only so that receipts add up."""


Ending = Done | CutShort | Stopped | Failed
Phase = Working | AskingInFull | Compacting | Closing | Ending | Erased

CallKey = tuple[int, ...]  # a step of the conversation, and then a call's place in that step


class Parent(Struct, frozen=True):
    run: int
    call: CallKey  # the one that started the helper


class RunRecord(Struct, kw_only=True, omit_defaults=True):
    id: int
    parent: Parent | None = None  # a root has none
    title: str
    model: str
    grant: int | None = None
    output_schema: str | None = None
    phase: Phase = Working()
    context_tokens: int = 0
    said: str = ""  # its last words
    mail: list[str] = []  # messages from the person that it has yet to read
    bad_answers: int = 0

    @property
    def ending(self) -> Ending | None:
        return self.phase if isinstance(self.phase, Ending) else None


# A tree's stage.


class QueuedPrompt(Struct, frozen=True, tag="queued prompt"):
    text: str


class QueuedScript(Struct, frozen=True, tag="queued script"):
    source: str
    input: str


class Begun(Struct, frozen=True, tag="begun"):
    """Its prompt or script is in the conversation."""


class TreeRecord(Struct, kw_only=True, omit_defaults=True):
    """Its id is its root run's, and its spender's."""

    id: int
    session: int
    account: int
    kind: Literal["prompt", "script", "handoff"] = "prompt"
    stage: QueuedPrompt | QueuedScript | Begun
    started_at: int
    models: dict[str, Model]
    helper_model: str
    instructions: str = ""
    tools: list[str] | None = None  # the only ones to offer, if its agent names some
    access: Access
    sandboxed: bool
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    attended: bool
    tied: bool = False  # it stops if its client goes
    environment: dict[str, str]  # the few variables that commands need after a restart
    variable_digests: dict[str, str | None] = {}  # of the secret ones that it needs
    key_variables: list[str] = []  # no command gets these
    timeout_ms: int | None  # how long a question waits; None is for ever
    files_changed: list[str] = []
