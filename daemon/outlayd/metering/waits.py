"""Every reason for which a run can wait, and what each means to the clock and to status."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, eq=False)
class Reason:
    shown_as: str | None = None  # in status. With none, the run is shown as running.
    is_work: bool = False  # it counts towards the time limit
    is_at_rest: bool = False  # it may last for days. Once all runs rest, a question is a pause.
    is_between_steps: bool = False  # the run has yet to show what it will ask for next


NEXT_STEP = Reason(is_between_steps=True)
MODEL = Reason(is_work=True)
TOOL = Reason(is_work=True)
SCRIPT = Reason(is_work=True, is_between_steps=True)
QUEUE = Reason("queue")
CLIENT = Reason("client")
SLOT = Reason("slot")
RETRY = Reason("retry")
BUDGET = Reason("budget", is_at_rest=True)
PAUSE = Reason("pause", is_at_rest=True)
HELPERS = Reason("helpers", is_at_rest=True)
APPROVAL = Reason("approval", is_at_rest=True)
KEY = Reason("key", is_at_rest=True)
SLEEP = Reason("sleep", is_at_rest=True)


def _never() -> bool:
    return False


class Wait(NamedTuple):
    reason: Reason
    detail: str | None = None  # a line for status
    # True from the moment that the wait is over, though its task has yet to wake.
    is_over: Callable[[], bool] = _never


NO_WAIT = Wait(NEXT_STEP)
