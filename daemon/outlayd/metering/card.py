"""The pause card: what ran out, what is done, what remains, and what going on should cost."""

from typing import NamedTuple

from outlay_protocol.amounts import usd_string
from outlay_protocol.status import Amounts, LimitStatus, Pause, Raise
from outlayd.budget.accounts import Cost
from outlayd.metering import limits
from outlayd.text import one_line

LINES_MAX = 6
LINE_CHARS_MAX = 160


class Piece(NamedTuple):
    """A piece of work, and the latest words on it."""

    title: str
    words: str = ""


class Progress(NamedTuple):
    """What the work that is paid for says of itself."""

    done: list[Piece]
    remains: list[Piece]
    estimate: Cost  # of going on
    is_priced: bool
    basis: str  # of the estimate, such as "for one more round"


def draw(
    name: str,
    session: str,
    in_the_way: list[LimitStatus],
    raises: list[Raise],
    progress: Progress,
    expires_at: int | None,
) -> Pause:
    cost = progress.estimate
    choices = ("continue", "finish", "stop")
    return Pause(
        id=name,
        exhausted=list(dict.fromkeys(limit.name for limit in in_the_way)),
        limits=in_the_way,
        done=_lines(progress.done),
        remains=_lines(progress.remains),
        estimate=Amounts(cost.tokens, usd_string(cost.nanos) if progress.is_priced else None),
        estimate_text=f"about {limits.cost_text(cost, priced=progress.is_priced)} {progress.basis}",
        raises=raises,
        commands={choice: f"outlay resume {session} --{choice}" for choice in choices},
        expires_at=expires_at,
    )


def _lines(pieces: list[Piece]) -> list[str]:
    shown = pieces if len(pieces) <= LINES_MAX else pieces[: LINES_MAX - 1]
    lines = [
        one_line(f"{one_line(title, 50)}: {words}" if words else title, LINE_CHARS_MAX)
        for title, words in shown
    ]
    if len(shown) < len(pieces):
        lines.append(f"and {len(pieces) - len(shown)} more")
    return lines
