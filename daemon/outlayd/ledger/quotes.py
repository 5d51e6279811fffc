"""The most that a call to a model can cost, corrected by what that model has really billed."""

from msgspec import Struct

from outlay_protocol.amounts import show
from outlayd import clock
from outlayd.budget.accounts import Cost
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model
from outlayd.providers.prices import DAY_S
from outlayd.store.store import Store

# What a server may add to a request's bytes: its hidden prompt and its template.
OVERHEAD_TOKENS = 1024
UNKNOWN_OVERHEAD_TOKENS = 8192
MARGIN_DAYS = 14
MARGIN_TOKENS_MAX = 500_000  # so that one absurd report cannot put a model beyond every budget


class Experience(Struct):
    """What one model on one server has shown. It is stored, and shared by all sessions."""

    overhead: int
    input_margin: int = 0
    output_margin: int = 0
    overbilled_on: int = 0  # the last day on which it needed a margin


class Quoter:
    def __init__(self, store: Store, model: Model, known: dict[str, Experience]) -> None:
        self.model = model
        self._store = store
        self._name = f"model {model.name} {model.base_url}"
        if self._name not in known:
            untried = Experience(OVERHEAD_TOKENS if model.built_in else UNKNOWN_OVERHEAD_TOKENS)
            known[self._name] = store.get_named(self._name, Experience) or untried
        seen = self.experience = known[self._name]
        if _today() > seen.overbilled_on + MARGIN_DAYS:
            seen.input_margin = seen.output_margin = 0

    @property
    def widening(self) -> str | None:
        """For a person who wonders why so little fits."""
        seen = self.experience
        if not (margin := seen.input_margin + seen.output_margin):
            return None
        days = seen.overbilled_on + MARGIN_DAYS - _today()
        return (
            f"Holds for {self.model.name} are {show(margin, 'tokens')} tokens wider than usual, as "
            f"it has billed above one. That lasts {days} more days, unless it does so again."
        )

    def quote(self, input_tokens: int, output_tokens: int) -> Cost:
        input_tokens += self.experience.input_margin
        output_tokens += self.experience.output_margin + self.model.output_margin
        price = self.model.price
        nanos = price.worst_nanos(input_tokens, output_tokens) if price else 0
        return Cost(input_tokens + output_tokens, nanos)

    def learn(self, usage: Usage, input_bound: int, output_cap: int) -> None:
        seen = self.experience
        # The hidden prompt is part of every input, so it is no larger than the smallest.
        overhead = min(seen.overhead, max(OVERHEAD_TOKENS, usage.input))
        input_excess = usage.input - input_bound
        output_excess = usage.output - output_cap - self.model.output_margin
        learnt = Experience(
            overhead,
            _widened(seen.input_margin, input_excess),
            _widened(seen.output_margin, output_excess),
            _today() if max(input_excess, output_excess) > 0 else seen.overbilled_on,
        )
        if learnt != seen:
            seen.overhead, seen.overbilled_on = learnt.overhead, learnt.overbilled_on
            seen.input_margin, seen.output_margin = learnt.input_margin, learnt.output_margin
            self._store.put_named(self._name, seen)


def _today() -> int:
    return int(clock.now()) // DAY_S


def _widened(margin: int, excess: int) -> int:
    return margin if excess <= margin else min(2 * excess, MARGIN_TOKENS_MAX)
