"""Amounts, through every way of reading one."""

import re
from fractions import Fraction

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal

# From the manual, and not from the code.
MOST = {"tokens": 10**12, "usd": 10**15, "time": 3650 * 86_400_000, "count": 10**5}
SIZES = {
    "tokens": {"k": 10**3, "M": 10**6, "b": 10**9, "k tokens": 10**3},
    "usd": {"usd": 10**9, "$": 10**9, "": 10**9},
    "time": {"s": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000},
    "count": {"": 1},
}
SCRAPS = [b"0", b"9" * 5000, b".", b",", b"_", b" ", b"-", b"$", b"e999999999", b"usd", b"k", b"m"]


def seeds():
    typed = "400k 1.5M 200_000 1,000,000 500tokens 2usd $0.50 90s 30min 2h 7d off 0 1,5M 200.000"
    return [*typed.encode().split(), b"200k-600k", b"1m;2usd", b"1000b", b"0.000000001usd"]


def check(data):
    """Any text or integer is an amount in range, or is refused in one short line."""
    text = data.decode(errors="surrogateescape")
    for typed in (text, int.from_bytes(data, signed=True)):
        for unit in MOST:
            value = _outcome(amounts.parse_limit, typed, unit)
            if not isinstance(value, Refusal):
                _check_value(typed, value, unit)
        more = _outcome(amounts.parse_among, typed, ["usd", "count"], ["tokens", "time"])
        if not isinstance(more, Refusal):
            _check_value(typed, more.value, more.unit)
        pool = _outcome(amounts.parse_pool, typed)
        if not isinstance(pool, Refusal):
            _check_value(typed, pool.tokens, "tokens")
            assert pool.floor is None or 0 <= pool.floor <= pool.ceiling == pool.tokens
    budget = _outcome(amounts.parse_budget, text.split(";"))
    if not isinstance(budget, Refusal):
        for unit, value in budget.items():
            _check_value(text, value, unit)
    if simple := re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]{1,20})?)(.*)", text):
        _check_against_fractions(*simple.groups())


def _outcome(parse, *arguments):
    try:
        return parse(*arguments)
    except Refusal as refusal:
        assert refusal.code == "bad_amount"
        assert refusal.message.isprintable() and len(refusal.message) < 1000
        return refusal


def _check_value(typed, value, unit):
    if value is None:
        assert typed.strip().lower() == "off"
        return
    assert type(value) is int and 0 <= value <= MOST[unit]
    if unit != "time":
        assert amounts.parse(amounts.on_wire(value, unit), unit) == value
    shown = sum(amounts.parse(part, unit) for part in amounts.show(value, unit).split())
    assert value <= shown * 2 and shown <= value


def _check_against_fractions(number, suffix):
    for unit, sizes in SIZES.items():
        if suffix in sizes:
            exact = Fraction(number) * sizes[suffix]
            value = _outcome(amounts.parse, number + suffix, unit)
            if exact.denominator == 1 and exact <= MOST[unit]:
                assert value == exact
            else:
                assert isinstance(value, Refusal)
