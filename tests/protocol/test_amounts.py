import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal

USD = amounts.NANOS_PER_USD
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
amount_like = st.text("0123456789.,_ -$kKmMbusdtokeninhf\n٣e+", max_size=12)


@pytest.mark.parametrize(
    ("typed", "budget"),
    [
        ("400k", {"tokens": 400_000}),
        (" 400 K ", {"tokens": 400_000}),
        ("1.5M", {"tokens": 1_500_000}),
        ("200_000", {"tokens": 200_000}),
        ("1,000,000", {"tokens": 1_000_000}),
        ("1\N{NO-BREAK SPACE}000\N{NO-BREAK SPACE}000", {"tokens": 1_000_000}),
        ("500 tokens", {"tokens": 500}),
        (1000, {"tokens": 1000}),
        ("0", {"tokens": 0}),
        ("2usd", {"usd": 2 * USD}),
        ("2 USD", {"usd": 2 * USD}),
        ("$0.50", {"usd": USD // 2}),
        ("$.1", {"usd": USD // 10}),
        ("3$", {"usd": 3 * USD}),
        ("$1,200.25", {"usd": 1_200_250_000_000}),
        ("OFF", {"tokens": None, "usd": None}),
    ],
)
def test_a_budget_is_read_as_people_type_it(typed, budget):
    assert amounts.parse_budget([typed]) == budget


@pytest.mark.parametrize(
    ("typed", "spellings"),
    [
        ("5", ["5usd", "5k"]),
        ("999", ["999usd", "999tokens"]),
        (".50", ["0.50usd", "0.50M"]),  # what a shell leaves of an unquoted $1.50
        ("1,5M", ["1.5M", "15M"]),
        ("$0,50", ["$0.50", "$050"]),
        ("200.000", ["200_000", "or 200tokens"]),
    ],
)
def test_an_ambiguous_budget_is_refused_with_its_spellings(typed, spellings):
    with pytest.raises(Refusal, match="ambiguous") as refusal:
        amounts.parse_budget([typed])
    assert all(spelling in refusal.value.message for spelling in spellings)


@pytest.mark.parametrize(
    "typed",
    ["", " ", "-1", "$-1", "nan", "inf", "1e6", "none", "5€", "2h", "1.2.3k", "1.0001k", "9" * 99],
)
def test_what_is_no_budget_is_refused(typed):
    with pytest.raises(Refusal):
        amounts.parse_budget([typed])


def test_a_budget_takes_one_amount_in_each_unit():
    assert amounts.parse_budget(["1m", "2usd"]) == {"tokens": 10**6, "usd": 2 * USD}
    for twice in (["1m", "2m"], ["off", "2usd"]):
        with pytest.raises(Refusal):
            amounts.parse_budget(twice)


@pytest.mark.parametrize(
    ("typed", "ms"),
    [("90s", 90_000), ("30min", 1_800_000), ("30m", 1_800_000), ("1.5h", 5_400_000)],
)
def test_a_time_has_a_unit(typed, ms):
    assert amounts.parse(typed, "time") == ms
    with pytest.raises(Refusal, match="90s"):
        amounts.parse("90", "time")


def test_a_helper_budget_may_be_a_range():
    assert amounts.parse_pool("200k-600k") == (600_000, 200_000, 600_000)
    assert amounts.parse_pool("3000") == (3000, None, None)
    for bad in ("600k-200k", "200-600k", "2usd", "-5k"):
        with pytest.raises(Refusal):
            amounts.parse_pool(bad)


@seeded
@given(st.one_of(amount_like, st.text()), st.sampled_from(["tokens", "usd", "time", "count"]))
def test_any_text_gives_a_whole_amount_or_a_refusal_and_only_off_is_no_limit(typed, unit):
    try:
        value = amounts.parse_limit(typed, unit)
    except Refusal:
        return
    assert typed.strip().lower() == "off" if value is None else type(value) is int and value >= 0


@seeded
@given(st.integers(0, 10**12))
def test_dollars_cross_the_wire_exactly_and_no_amount_is_shown_above_itself(value):
    assert amounts.parse(amounts.usd_string(value), "usd") == value
    for unit in ("tokens", "usd"):
        shown = amounts.parse(amounts.show(value, unit), unit)
        assert value * 0.5 <= shown <= value


@pytest.mark.parametrize(
    "typed",
    [10**5000, -(10**5000), "\N{EN DASH}" * 10**6 + "--", "6k-2k" + " " * 10**6, "9" * 10**6],
    ids=["digits", "negative", "dashes", "spaces", "text of digits"],
)
def test_a_huge_amount_gets_a_short_refusal(typed):
    for parse in (amounts.parse_pool, lambda one: amounts.parse_budget([one])):
        with pytest.raises(Refusal) as refusal:
            parse(typed)
        assert len(refusal.value.message) < 300


@pytest.mark.parametrize(
    ("typed", "minutes"), [("1h30m", 90), ("1h 30min", 90), ("1d 2h", 1560), ("0", 0), (0, 0)]
)
def test_a_time_is_read_as_it_is_shown(typed, minutes):
    assert amounts.parse(typed, "time") == minutes * 60_000
