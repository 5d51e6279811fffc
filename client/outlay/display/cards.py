"""The words of the pause card, of an approval, and of how a tree ended."""

from collections.abc import Container
from typing import Literal

from outlay.display import meter, text
from outlay_protocol.events import Retrying
from outlay_protocol.status import Approval, Choice, Pause, Raise, Status

Question = Pause | Approval

PIECE_LINES = 8
PIECE_CHARS = 600
PAUSE_TITLE = "Paused: a limit has run out"
CHOICES: dict[Choice, str] = {
    "continue": "Continue with more",
    "finish": "Finish without helpers",
    "stop": "Stop",
}
APPROVAL_CHOICES = {"allow": "Allow", "always": "Always for this session", "deny": "Deny"}
# A key that was already on its way when a card appeared must not spend money or run a command.
DEAF_S = 0.4
AMOUNT_KEY = "m"
PAUSE_KEYS: dict[str, Choice] = {"c": "continue", "f": "finish", "s": "stop"}
APPROVAL_KEYS: dict[str, Literal["allow", "always", "deny"]] = {
    "y": "allow",
    "a": "always",
    "n": "deny",
}


def questions(status: Status, closed: Container[str]) -> list[Question]:
    """A status may still list one that is known to have closed."""
    return [one for one in (*status.approvals, status.pause) if one and one.id not in closed]


def to_show(asked: list[Question], shown: Question | None) -> Question | None:
    """The one on show stays until it closes, whatever is asked meanwhile."""
    same = (one for one in asked if shown and one.id == shown.id)
    return next(same, asked[0] if asked else None)


def title(question: Question) -> str:
    return PAUSE_TITLE if isinstance(question, Pause) else f"{question.run} needs approval"


def pause_sections(pause: Pause) -> list[tuple[str, list[str]]]:
    """Each heading with its lines."""
    sections = {
        "Limit": [limit.text for limit in pause.limits],
        "Done": pause.done,
        "Remains": pause.remains,
        "Going on": [f"should cost {pause.estimate_text}"],
    }
    return [(name, list(map(text.one_line, lines))) for name, lines in sections.items() if lines]


def raises(added: list[Raise]) -> str:
    return text.one_line(", ".join(one.text for one in added))


def continuing(pause: Pause) -> str:
    """The choice, with what it adds if it is given no amount."""
    return f"{CHOICES['continue']}: {raises(pause.raises)}"


def pause_text(pause: Pause, answers: dict[str, str] | None = None) -> str:
    """`answers` has what to type for each choice, where that is not the command line."""
    rows = [
        [heading if number == 0 else "", line]
        for heading, lines in pause_sections(pause)
        for number, line in enumerate(lines)
    ]
    typed = answers or pause.commands
    labels = CHOICES | {"continue": continuing(pause)}
    choices = [[typed[choice], label] for choice, label in labels.items()]
    return f"{PAUSE_TITLE} ({pause.id})\n{text.table(rows)}\n\n{text.table(choices)}"


def approval_text(approval: Approval) -> str:
    command = f"outlay approve {approval.id}"
    flags = {"allow": "", "always": " --always", "deny": " --deny"}
    choices = [[command + flags[choice], label] for choice, label in APPROVAL_CHOICES.items()]
    asks = f"{title(approval)}. {text.one_line(approval.summary)}"
    return f"{asks}\n{text.inert(approval.detail).rstrip()}\n\n{text.table(choices)}"


def retrying(event: Retrying) -> str:
    return text.one_line(f"Retrying ({event.attempt} of {event.attempts_max}): {event.reason}")


def is_live(status: Status) -> bool:
    return status.state in ("running", "paused")


def state(status: Status) -> str:
    return "done, scaled down" if status.state == "done" and status.scaled_down else status.state


def summary(status: Status) -> str:
    return f"{status.session} {state(status)} · {meter.line(status.budget)}"


def work(status: Status, *, whole: bool = False) -> str:
    """The answer, or what there is of one. That is mostly raw results, so a person gets a piece."""
    if status.answer or not status.partial:
        return text.inert(status.answer or "")
    found = status.partial
    piece = "\n".join(found[:PIECE_CHARS].split("\n")[:PIECE_LINES]).rstrip()
    if not whole and piece != found.rstrip():
        rest = f"`outlay status {status.session} --json` and `outlay export {status.session}`"
        found = f"{piece}\n… {rest} have the rest."
    return text.inert(f"Unfinished. Found so far:\n\n{found}")


def dropped(title: str | None = None) -> str:
    """For a prompt that was stopped in the queue."""
    if title:
        return f"Dropped before it started: {title}"
    return "A prompt was dropped before it started."


def is_a_write(approval: Approval) -> bool:
    """Its detail is then a diff."""
    return approval.kind == "write" or approval.kind.startswith("write to ")


def remarks(status: Status) -> list[str]:
    """Notes, the error if it failed, and the prompts that wait their turn."""
    error = [f"Error: {status.error}"] if status.error else []
    queued = (
        f"Queued: {one.title} (`outlay stop {status.session} --run {one.id}` drops it)"
        for one in status.queued
    )
    notes = (f"Note: {note}" for note in status.notes)
    return [text.inert(line) for line in (*notes, *error, *queued)]
