"""What a model's calls cost. Every figure is an integer, and a call's cost is rounded up once."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from outlay_protocol import amounts
from outlayd.config import UsdPerMillion
from outlayd.providers.messages import Usage

MILLION = 10**6
DAY_S = 86_400


class Rates(Struct, frozen=True, omit_defaults=True):
    """Nanodollars a million tokens. A tier's rates apply to the whole call."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    request_nanos: int = 0  # a fee for each call
    above_tokens: int = 0  # the tier applies to calls with more input than this


class Period(Struct, frozen=True, omit_defaults=True):
    tiers: tuple[Rates, ...]  # ascending
    from_s: int = 0  # Unix time
    daily_s: tuple[int, int] | None = None  # start and end within the UTC day, which may wrap

    def covers(self, at_s: float) -> bool:
        if self.daily_s is None:
            return at_s >= self.from_s
        start, end = self.daily_s
        return (at_s - start) % DAY_S < (end - start) % DAY_S


class Price(Struct, frozen=True):
    periods: tuple[Period, ...]  # the last that covers a moment applies, else the first
    ceilings: tuple[Rates, ...]  # by tier, the dearest of any period and any tier up to it

    @classmethod
    def of(cls, periods: Sequence[Period]) -> Self:
        every = [rates for period in periods for rates in period.tiers]
        starts = sorted({rates.above_tokens for rates in every})
        return cls(tuple(periods), tuple(_ceiling(every, start) for start in starts))

    @classmethod
    def flat(
        cls, input: int, output: int, cache_read: int | None = None, cache_write: int | None = None
    ) -> Self:
        """One set of rates, in nanodollars a million tokens."""
        return cls.of([Period((with_fallbacks(input, output, cache_read, cache_write),))])

    @classmethod
    def configured(cls, usd: UsdPerMillion) -> Self:
        cache = (usd.cache_read, usd.cache_write)
        return cls.flat(
            amounts.parse(usd.input, "usd"),
            amounts.parse(usd.output, "usd"),
            *(None if rate is None else amounts.parse(rate, "usd") for rate in cache),
        )

    def rates(self, at_s: float, input_tokens: int = 0) -> Rates:
        for period in reversed(self.periods):
            if period.covers(at_s):
                break
        return _tier(period.tiers, input_tokens)

    def cost_nanos(self, usage: Usage, at_s: float) -> int:
        """The cost of a call that was sent at Unix time `at_s`."""
        rates = self.rates(at_s, usage.input)
        total = (
            usage.uncached_input * rates.input
            + usage.cache_read * rates.cache_read
            + usage.cache_write * rates.cache_write
            + usage.output * rates.output
        )
        return -(-total // MILLION) + (rates.request_nanos if usage.tokens else 0)

    def worst_nanos(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call within these bounds can cost, whenever it is sent."""
        rates = _tier(self.ceilings, input_tokens)
        total = input_tokens * rates.input + output_tokens * rates.output
        return -(-total // MILLION) + rates.request_nanos


def with_fallbacks(
    input: int, output: int, cache_read: int | None, cache_write: int | None
) -> Rates:
    """Cached tokens without a rate of their own are billed as input."""
    return Rates(
        input,
        output,
        input if cache_read is None else cache_read,
        input if cache_write is None else cache_write,
    )


def _tier(tiers: tuple[Rates, ...], input_tokens: int) -> Rates:
    for rates in reversed(tiers):
        if input_tokens > rates.above_tokens:
            return rates
    return tiers[0]


def _ceiling(every: list[Rates], above_tokens: int) -> Rates:
    reached = [rates for rates in every if rates.above_tokens <= above_tokens]
    input = max(max(rates.input, rates.cache_read, rates.cache_write) for rates in reached)
    output = max(rates.output for rates in reached)
    fee = max(rates.request_nanos for rates in reached)
    return Rates(input, output, input, input, fee, above_tokens)
