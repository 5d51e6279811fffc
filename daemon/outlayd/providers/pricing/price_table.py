"""Prices and context sizes from genai-prices, turned into our own storable terms.

Run as a program, it answers a JSON list of listings on standard input. The daemon never imports it.
"""

import calendar
import gc
import math
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices import data_snapshot, types
from msgspec import json, structs

from outlay_protocol.amounts import NANOS_PER_USD
from outlayd.providers.pricing.prices import DAY_S, Period, Price, Rates, with_fallbacks


def look_up(provider_id: str, model_id: str, now_s: float) -> tuple[Price | None, int | None]:
    """A model's price from `now_s` on, and its context size. None is unknown."""
    try:
        _, info = data_snapshot.get_snapshot().find_provider_model(
            model_id, None, provider_id, None
        )
    except LookupError:
        return None, None
    if model_id.endswith(":free"):
        return Price.flat(0, 0), info.context_window
    listed = info.prices
    periods: list[Period] = []
    for entry in listed if isinstance(listed, list) else [types.ConditionalPrice(prices=listed)]:
        if entry.prices.input_mtok is None or entry.prices.output_mtok is None:
            return None, info.context_window  # not billed by the token, or not known
        period = _period(entry)
        if period.daily_s is None and period.from_s <= now_s:
            periods.clear()  # the earlier ones will never apply again
        periods.append(period)
    return (Price.of(periods) if periods else None), info.context_window


def _period(entry: types.ConditionalPrice) -> Period:
    starts = {0} | {
        tier.start
        for price in vars(entry.prices).values()
        if isinstance(price, types.TieredPrices)
        for tier in price.tiers
    }
    tiers = tuple(_rates(entry.prices, start) for start in sorted(starts))
    match entry.constraint:
        case types.StartDateConstraint(start_date=day):
            return Period(tiers, from_s=calendar.timegm(day.timetuple()))
        case types.TimeOfDateConstraint(start_time=start, end_time=end):
            return Period(tiers, daily_s=(_second_of_day(start), _second_of_day(end)))
    return Period(tiers)


def _rates(prices: types.ModelPrice, above_tokens: int) -> Rates:
    def nanos(price: Decimal | types.TieredPrices | None) -> int | None:
        if isinstance(price, types.TieredPrices):
            reached = [tier.price for tier in price.tiers if tier.start <= above_tokens]
            price = reached[-1] if reached else price.base
        return None if price is None else math.ceil(price * NANOS_PER_USD)

    rates = with_fallbacks(
        nanos(prices.input_mtok) or 0,
        # Usage does not tell reasoning from other output, so both pay the dearer rate.
        max(nanos(prices.output_mtok) or 0, nanos(prices.output_reasoning_mtok) or 0),
        nanos(prices.cache_read_mtok),
        nanos(prices.cache_write_mtok),
    )
    fee = -(-(nanos(prices.requests_kcount) or 0) // 1000)
    return structs.replace(rates, request_nanos=fee, above_tokens=above_tokens)


def _second_of_day(moment: time) -> int:
    return int(datetime.combine(date(1970, 1, 2), moment, moment.tzinfo or UTC).timestamp()) % DAY_S


if __name__ == "__main__":
    now_s = datetime.now(UTC).timestamp()
    listings = (listing.partition("/") for listing in json.decode(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(json.encode([look_up(name, id_, now_s) for name, _, id_ in listings]))
    gc.freeze()  # spares the exit a collection of the whole table
