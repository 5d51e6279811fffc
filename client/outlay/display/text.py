"""Text that stays text, and numbers as people read them."""

import re
import time

from outlay_protocol.amounts import show, usd_nanos

# Controls, and the marks that make a terminal draw text in another order than it is stored.
_ACTIVE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def inert(text: str) -> str:
    """Spells out whatever a terminal would act on. Text from anyone else passes through here."""
    return re.sub(_ACTIVE, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def inert_json(text: str) -> str:
    """The same JSON value, with those characters escaped."""
    return re.sub(_ACTIVE, lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def tokens(count: int | None) -> str:
    return show(count or 0, "tokens")


def dollars(usd: str | None) -> str:
    return "cost unknown" if usd is None else show(usd_nanos(usd), "usd")


def duration(seconds: int) -> str:
    return show(seconds * 1000, "time")


def moment(at: int) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M", time.localtime(at))


def zoned_moment(at: int) -> str:
    return f"{moment(at)} {one_line(time.localtime(at).tm_zone)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: list[list[str]]) -> str:
    """Columns padded to one width. The last may be of any length."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)
