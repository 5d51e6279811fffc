"""The words of the pause card, of an approval, and of how a tree ended."""

from typing import Literal

from outlay.display import meter, text
from outlay_protocol.status import Approval, Choice, Pause, Status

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


def pause_sections(pause: Pause) -> list[tuple[str, list[str]]]:
    """Each heading with its lines."""
    sections = {
        "Limit": [limit.text for limit in pause.limits],
        "Done": pause.done,
        "Remains": pause.remains,
        "Going on": [f"should cost {pause.estimate_text}"],
    }
    return [(name, list(map(text.one_line, lines))) for name, lines in sections.items() if lines]


def raises(pause: Pause) -> str:
    """What Continue adds if it is given no amount."""
    return text.one_line(", ".join(one.text for one in pause.raises))


def pause_text(pause: Pause, answers: dict[str, str] | None = None) -> str:
    """`answers` has what to type for each choice, where that is not the command line."""
    rows = [
        [heading if number == 0 else "", line]
        for heading, lines in pause_sections(pause)
        for number, line in enumerate(lines)
    ]
    typed = answers or pause.commands
    labels = CHOICES | {"continue": f"{CHOICES['continue']}: {raises(pause)}"}
    choices = [[typed[choice], label] for choice, label in labels.items()]
    return f"{PAUSE_TITLE} ({pause.id})\n{text.table(rows)}\n\n{text.table(choices)}"


def approval_text(approval: Approval) -> str:
    command = f"outlay approve {approval.id}"
    flags = {"allow": "", "always": " --always", "deny": " --deny"}
    choices = [[command + flags[choice], label] for choice, label in APPROVAL_CHOICES.items()]
    asks = f"{approval.run} needs approval. {text.one_line(approval.summary)}"
    return f"{asks}\n{text.inert(approval.detail).rstrip()}\n\n{text.table(choices)}"


def state(status: Status) -> str:
    return "done, scaled down" if status.state == "done" and status.scaled_down else status.state


def summary(status: Status) -> str:
    return f"{status.session} {state(status)} · {meter.line(status.budget)}"


def work(status: Status) -> str:
    """The answer, or what there is of one."""
    partial = status.partial and f"Unfinished. Found so far:\n\n{status.partial}"
    return text.inert(status.answer or partial or "")


def remarks(status: Status) -> list[str]:
    """Notes, the error if it failed, and the prompts that wait their turn."""
    error = [f"Error: {status.error}"] if status.error else []
    queued = (
        f"Queued: {one.title} (`outlay stop {status.session} --run {one.id}` drops it)"
        for one in status.queued
    )
    notes = (f"Note: {note}" for note in status.notes)
    return [text.inert(line) for line in (*notes, *error, *queued)]
