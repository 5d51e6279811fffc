"""Amounts as people type and read them. Flags, config, environment and protocol all parse here.

Amounts are integers: tokens, nanodollars and milliseconds. `None` is no limit, and only the word
`off` spells it. Whatever is unreadable or ambiguous is a `Refusal`.
"""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

from outlay_protocol.errors import Refusal

Unit = Literal["tokens", "usd", "time", "count"]
Typed = str | int | Decimal

OFF = "off"
NANOS_PER_USD = 10**9
DEPTH_MAX = 32

_SUFFIXES: dict[Unit, dict[str, int]] = {
    "tokens": {"": 1, "k": 10**3, "m": 10**6, "b": 10**9},
    "usd": {"": NANOS_PER_USD, "k": 10**3 * NANOS_PER_USD},
    "time": {
        name: ms
        for names, ms in {
            "s sec secs second seconds": 1000,
            "min mins minute minutes": 60_000,
            "h hr hrs hour hours": 3_600_000,
            "d day days": 86_400_000,
        }.items()
        for name in names.split()
    },
    "count": {"": 1},
}
# Each is far above real use, and keeps sums inside 64 bits.
_MOST: dict[Unit, int] = {
    "tokens": 10**12,
    "usd": 10**6 * NANOS_PER_USD,
    "time": 3650 * 86_400_000,
    "count": 10**5,
}
_EXAMPLES: dict[Unit, str] = {
    "tokens": "tokens like 400k, 1.5M or 200_000",
    "usd": "dollars like 2usd or '$0.50'",
    "time": "a time like 90s, 30min or 2h",
    "count": "a whole number like 20",
}
_TYPED_CHARS_MAX = 64
_NUMBER = r"(?P<number>[0-9][0-9_, ]*(?:\.[0-9]*)?|\.[0-9]+)"
_AMOUNT = rf"(?P<sign>\$|usd)? ?{_NUMBER} ?(?P<suffix>[a-z]*?) ?(?P<word>\$|usd|dollars?|tokens?)?"
_GROUPED = r"(?:[0-9]*|[0-9]+(?:_[0-9]+)+|[1-9][0-9]{0,2}(?:[, ][0-9]{3})+)(?:\.[0-9]*)?"
_TWO_TIMES = "([0-9]{1,3} ?[dhm][a-z]{0,6}) ?([0-9]{1,3} ?[hms][a-z]{0,6})"  # as `show` writes them
_RANGE = "([^-\N{EN DASH}]+)[-\N{EN DASH}]([^-\N{EN DASH}]+)"


class Amount(NamedTuple):
    unit: Unit
    value: int


class Pool(NamedTuple):
    """A helper budget. `200k-600k` is a pool of 600k with that floor and ceiling."""

    tokens: int | None
    floor: int | None = None
    ceiling: int | None = None


class _Reading(NamedTuple):
    text: str
    number: Decimal
    suffix: str
    unit: Unit | None  # None: a bare number


def is_off(typed: Typed) -> bool:
    return _text(typed).strip().lower() == OFF


def parse(typed: Typed, unit: Unit) -> int:
    """An amount in a place that takes one unit."""
    return parse_among(typed, [unit]).value


def parse_limit(typed: Typed, unit: Unit) -> int | None:
    return None if is_off(typed) else parse(typed, unit)


def parse_depth(typed: Typed) -> int:
    if (depth := parse(typed, "count")) > DEPTH_MAX:
        raise _refuse(f"the most depth is {DEPTH_MAX}")
    return depth


def parse_among(typed: Typed, units: Collection[Unit], named: Collection[Unit] = ()) -> Amount:
    """An amount in one of `units`, or in one of `named` if it says which.

    A bare number is accepted only where it has one meaning.
    """
    text = _text(typed).strip().lower()[: _TYPED_CHARS_MAX + 1]
    if "time" in (*units, *named) and (parts := re.fullmatch(_TWO_TIMES, text)):
        return Amount("time", sum(parse(part, "time") for part in parts.groups()))
    reading = _read(typed, units)
    if list(units) == ["time"] and reading[1:] == (Decimal(0), "", None):
        return Amount("time", 0)
    bare: list[Unit] = [unit for unit in units if unit != "time"]
    candidates = [reading.unit] if reading.unit else bare
    if len(candidates) > 1:
        if "tokens" not in candidates or reading.number < 1000:
            raise _ambiguous(reading, candidates)
        candidates = ["tokens"]
    if named and not reading.unit and candidates == ["usd"] and reading.number >= 1000:
        number = f"{reading.number:f}"  # as a budget, this would be tokens
        raise _refuse(
            f"{reading.text!r} is ambiguous: dollars ran out; if you mean it, {number}usd"
        )
    if not candidates or candidates[0] not in (*units, *named):
        raise _unreadable(reading.text, units)
    return Amount(candidates[0], _scale(reading, candidates[0]))


def parse_budget(typed: Iterable[Typed]) -> dict[Unit, int | None]:
    """A session budget: at most one amount in tokens and one in dollars, or `off` for both."""
    budget: dict[Unit, int | None] = {}
    for one in typed:
        limits: dict[Unit, int | None]
        if is_off(one):
            limits = {"tokens": None, "usd": None}
        elif _read(one, ("tokens", "usd"))[1:] == (Decimal(0), "", None):
            limits = {"tokens": 0}  # nothing is nothing in either unit
        else:
            amount = parse_among(one, ("tokens", "usd"))
            limits = {amount.unit: amount.value}
        if limits.keys() & budget.keys():
            raise _refuse("a budget takes one amount in tokens and one in dollars, or only 'off'")
        budget |= limits
    return budget


def parse_pool(typed: Typed) -> Pool:
    if is_off(typed):
        return Pool(None)
    ends = re.fullmatch(_RANGE, _text(typed).strip())
    if not ends:
        return Pool(_pool_tokens(typed))
    floor, ceiling = map(_pool_tokens, ends.groups())
    if floor > ceiling:
        raise _refuse(f"{ends[0]!r} has its floor above its ceiling: put the smaller amount first")
    return Pool(ceiling, floor, ceiling)


def _pool_tokens(typed: Typed) -> int:
    reading = _read(typed, ["tokens"])
    if reading.unit is None and 0 < reading.number < 1000:
        number = f"{reading.number:f}"
        raise _refuse(f"{reading.text!r} is ambiguous: write {number}k or {number}tokens")
    return parse(typed, "tokens")


def _text(typed: Typed) -> str:
    if isinstance(typed, int) and abs(typed) >= 10**_TYPED_CHARS_MAX:  # `str` may refuse it
        raise _refuse(f"a number of more than {_TYPED_CHARS_MAX} digits is too large")
    return str(typed)


def _read(typed: Typed, units: Collection[Unit]) -> _Reading:
    whole = _text(typed)
    text = " ".join(whole[: _TYPED_CHARS_MAX + 1].split())
    if text.startswith(("-", "$-")):
        raise _refuse(f"{text!r} is negative: an amount is zero or more")
    match = re.fullmatch(_AMOUNT, text.lower())
    if not match or len(whole) > _TYPED_CHARS_MAX:
        raise _unreadable(text, units)
    number = match["number"].strip()
    suffix = match["suffix"]
    word = match["word"] or ""
    if not re.fullmatch(_GROUPED, number):
        point = text.replace(",", ".")
        plain = text.replace(",", "")
        if number.count(",") == 1 and "." not in number:
            raise _refuse(f"{text!r} is ambiguous: write {point} or {plain}")
        raise _unreadable(text, units)
    unit: Unit | None = None
    if word.startswith("token"):
        unit = None if match["sign"] else "tokens"
    elif word or match["sign"]:
        unit = "usd"
    elif suffix == "m" and "time" in units:
        if "tokens" in units:
            raise _refuse(f"{text!r} is ambiguous: write {number}min or '{number}m tokens'")
        unit = "time"
        suffix = "min"
    elif suffix:
        unit = "time" if suffix in _SUFFIXES["time"] else "tokens"
    if (unit and suffix not in _SUFFIXES[unit]) or (word and not unit):
        raise _unreadable(text, units)
    plain = re.sub("[_, ]", "", number)
    if unit == "tokens" or (unit is None and "tokens" in units):
        _refuse_dotted_thousands(text, plain, suffix)
    return _Reading(text, Decimal(plain), suffix, unit)


def _refuse_dotted_thousands(text: str, number: str, suffix: str) -> None:
    """In much of the world 200.000 is two hundred thousand."""
    if not suffix and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", number):
        whole = number.partition(".")[0]
        raise _refuse(f"{text!r} is ambiguous: write {number.replace('.', '_')} or {whole}tokens")


def _scale(reading: _Reading, unit: Unit) -> int:
    numerator, denominator = reading.number.as_integer_ratio()
    value, fraction = divmod(numerator * _SUFFIXES[unit][reading.suffix], denominator)
    if value > _MOST[unit]:
        raise _refuse(f"{reading.text!r} is too large: the most is {show(_MOST[unit], unit)}")
    if fraction:
        raise _refuse(f"{reading.text!r} is too fine an amount: write {_EXAMPLES[unit]}")
    return value


def _ambiguous(reading: _Reading, units: Collection[Unit]) -> Refusal:
    number = f"{reading.number:f}"
    whole = reading.number == int(reading.number)
    spellings: dict[Unit, str] = {
        "usd": f"{number}usd for dollars",
        "tokens": f"{number}k or {number}tokens for tokens" if whole else f"{number}M for tokens",
        "count": "no amount, to raise each limit by its own size",
    }
    ways = ", or ".join(spelling for unit, spelling in spellings.items() if unit in units)
    return _refuse(f"{reading.text!r} is ambiguous: write {ways}")


def _unreadable(text: str, units: Collection[Unit]) -> Refusal:
    ways = ", or ".join(_EXAMPLES[unit] for unit in units)
    return _refuse(f"cannot read {text!r} as an amount here: write {ways}")


def _refuse(message: str) -> Refusal:
    return Refusal("bad_amount", message)


def usd_string(nanos: int) -> str:
    """Dollars as they cross the wire: exact, in decimal."""
    whole, fraction = divmod(nanos, NANOS_PER_USD)
    return f"{whole}.{fraction:09}".rstrip("0").rstrip(".")


def on_wire(value: int, unit: Unit) -> int | str:
    """Tokens and counts as they are, dollars as a decimal string, and time in seconds."""
    return usd_string(value) if unit == "usd" else value // 1000 if unit == "time" else value


def usd_nanos(usd: str) -> int:
    return int(Decimal(usd) * NANOS_PER_USD)


def show(value: int, unit: Unit) -> str:
    """An amount for a person: short, and rounded down so that it never seems to pass a limit."""
    match unit:
        case "tokens":
            for suffix, size in (("b", 10**9), ("m", 10**6), ("k", 10**3)):
                if value >= size:
                    places = 1 if suffix == "k" else 2
                    short = f"{value * 10**places // size / 10**places:.{places}f}"
                    return short.rstrip("0").rstrip(".") + suffix
            return str(value)
        case "usd":
            whole, _, fraction = usd_string(value).partition(".")
            if 0 < value < 10**5:
                return f"${whole}.{fraction}"
            places = 2 if value >= NANOS_PER_USD else 4
            return f"${int(whole):,}.{fraction[:places].rstrip('0').ljust(2, '0')}"
        case "time":
            if 0 < value < 1000:
                return f"{value / 1000}s"
            rest = value // 1000
            parts = []
            for suffix, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
                count, rest = divmod(rest, size)
                if count:
                    parts.append(f"{count}{suffix}")
            return " ".join(parts[:2]) or "0s"
        case "count":
            return str(value)
