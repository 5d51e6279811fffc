"""The ids that clients see, such as `s_12`."""

import re
from typing import Literal

from outlay_protocol.errors import Refusal

Kind = Literal["session", "run", "pause", "approval", "notice", "schedule"]

_LETTERS = {"schedule": "c"}  # for cron; the other kinds go by their first
_LISTED_BY = {"session": "sessions", "schedule": "schedule list", "run": "status"}


def name_of(kind: Kind, id_: int) -> str:
    return f"{_LETTERS.get(kind, kind[0])}_{id_}"


def id_of(kind: Kind, name: str) -> int:
    match = re.fullmatch(f"{_LETTERS.get(kind, kind[0])}_([1-9][0-9]{{0,15}})", name)
    if not match:
        raise unknown(kind, name)
    return int(match[1])


def unknown(kind: Kind, name: str) -> Refusal:
    command = _LISTED_BY.get(kind, "inbox")
    return Refusal("not_found", f"no {kind} {name!r}; `outlay {command}` lists them")
