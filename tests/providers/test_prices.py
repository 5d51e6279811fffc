import math
import random
from datetime import UTC, datetime

import genai_prices
import msgspec
import pytest
from genai_prices.data import providers

from outlayd.config import UsdPerMillion
from outlayd.providers.catalog import BUILT_IN
from outlayd.providers.messages import Usage
from outlayd.providers.pricing import price_lookup
from outlayd.providers.pricing.price_table import look_up
from outlayd.providers.pricing.prices import DAY_S, Period, Price, Rates

NOW_S = int(datetime(2026, 12, 1, tzinfo=UTC).timestamp())
CURRENT = [(row.price_table, model) for row in BUILT_IN.values() for model in row.models]


def test_a_configured_price_is_exact_and_rounded_up_once():
    price = Price.configured(UsdPerMillion(input="0.0004", output="0.0004"))
    assert price.cost_nanos(Usage(1, output=1), 0) == 1  # 0.8 of a nanodollar
    assert price.cost_nanos(Usage(10**9, output=10**9), 0) == 800_000_000


def test_a_missing_cache_rate_is_the_input_rate_and_zero_is_a_rate():
    price = Price.configured(UsdPerMillion(input=3, output=15, cache_read=0))
    assert price.cost_nanos(Usage(cache_read=1000), 0) == 0
    assert price.cost_nanos(Usage(cache_write=1000), 0) == 3_000_000


def test_input_is_held_at_the_dearest_rate():
    price = Price.configured(UsdPerMillion(input=3, output=15, cache_write="3.75"))
    assert price.worst_nanos(1000, 100) == 3_750_000 + 1_500_000


def test_a_daily_period_may_cross_midnight():
    night = Period((Rates(2, 2, 2, 2),), daily_s=(23 * 3600, 3600))
    price = Price.of([Period((Rates(1, 1, 1, 1),)), night])
    hours = (22.9, 23, 24.5, 25)
    assert [price.rates(NOW_S + hour * 3600).input for hour in hours] == [1, 2, 2, 1]


def test_a_fee_for_each_call_is_held_and_is_not_charged_for_a_call_that_never_ran():
    price = Price.of([Period((Rates(0, 0, 0, 0, request_nanos=5),))])
    assert price.worst_nanos(1, 1) == price.cost_nanos(Usage(1), 0) == 5
    assert price.cost_nanos(Usage(), 0) == 0


@pytest.mark.parametrize(("table", "model"), CURRENT)
def test_current_models_cost_what_the_price_library_says(table, model):
    price, context = look_up(table, model, NOW_S)
    price = msgspec.json.decode(msgspec.json.encode(price), type=Price)
    assert context
    dice = random.Random(model)
    edges = [tier.above_tokens + over for tier in price.ceilings for over in (0, 1)]
    for tokens in [*edges, *(dice.randrange(10**6) for _ in range(20))]:
        read, write = dice.randint(0, tokens // 2), dice.randint(0, tokens // 2)
        usage = Usage(tokens - read - write, read, write, dice.randrange(20_000))
        at_s = NOW_S + dice.randrange(90 * DAY_S)
        theirs = genai_prices.calc_price(
            genai_prices.Usage(
                input_tokens=tokens,
                cache_read_tokens=read,
                cache_write_tokens=write,
                output_tokens=usage.output,
            ),
            model,
            provider_id=table,
            genai_request_timestamp=datetime.fromtimestamp(at_s, UTC),
        )
        assert price.cost_nanos(usage, at_s) == math.ceil(theirs.total_price * 10**9), usage


def test_no_call_to_any_listed_model_costs_more_than_its_hold():
    dice, tables = random.Random(1), {table for table, _ in CURRENT}
    listed = [(p.id, model.id) for p in providers if p.id in tables for model in p.models]
    prices = {look_up(table, model, NOW_S)[0] for table, model in listed} - {None}
    assert len(prices) > 100
    for price in prices:
        for _ in range(20):
            usage = Usage(*(dice.choice([0, dice.randrange(300_000)]) for _ in range(4)))
            cost = price.cost_nanos(usage, NOW_S + dice.randrange(400 * DAY_S))
            tight = price.worst_nanos(usage.input, usage.output)
            loose = price.worst_nanos(usage.input + dice.randrange(300_000), usage.output + 1)
            assert cost <= tight <= loose, (price, usage)


def test_a_price_that_has_been_replaced_does_not_swell_holds():
    before = look_up("openai", "o3", datetime(2025, 5, 1, tzinfo=UTC).timestamp())[0]
    after = look_up("openai", "o3", NOW_S)[0]
    assert after.worst_nanos(1000, 0) == after.cost_nanos(Usage(1000), NOW_S)
    assert after.worst_nanos(1000, 0) < before.worst_nanos(1000, 0)


def test_unknown_is_not_free():
    assert look_up("openai", "no-such-model", NOW_S) == (None, None)
    assert look_up("google", "gemma-3", NOW_S)[0] is None
    assert look_up("openrouter", "deepseek/deepseek-r1:free", NOW_S)[0] == Price.flat(0, 0)


@pytest.mark.parametrize("change", [None, "table", "month", "garbage", "no room"])
async def test_the_table_is_asked_again_only_after_a_change(
    tmp_path, monkeypatch, wall_clock, change
):
    asked, memo = [], tmp_path / ("missing/prices.json" if change == "no room" else "prices.json")

    async def ask(listings):
        asked.append(listings)
        return [(Price.flat(len(asked), 1), 8000)]

    monkeypatch.setattr(price_lookup, "_ask", ask)
    await price_lookup.facts_of(["openai/m"], memo)
    if change == "table":
        monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    elif change == "month":
        await wall_clock.set(wall_clock.now() + price_lookup.KEPT_S)
    elif change == "garbage":
        memo.write_bytes(memo.read_bytes()[:40] + b"\xff")
    expected = Price.flat(2 if change else 1, 1), 8000
    assert await price_lookup.facts_of(["openai/m"], memo) == {"openai/m": expected}
