"""The most that a model call can cost. Every part of that bound is put together here.

input  = what the provider has already counted of this conversation
       + a token for each byte that it has not
       + what it may add: a hidden prompt at first, and a little framing later
       + a margin, if it has billed above a bound lately
output = the cap that is sent + such a margin + the model's own, if reasoning escapes its cap
cost   = both, at the dearest rates that could apply. No cache hit is counted on.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from outlay_protocol.amounts import show
from outlayd import clock
from outlayd.budget.accounts import Cost
from outlayd.budget.members import OUTPUT_TOKENS_MIN
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model
from outlayd.providers.pricing.prices import DAY_S
from outlayd.providers.requests import Counted, Size
from outlayd.store.store import Store

# What a server may add to a request's bytes: its hidden prompt and its template.
OVERHEAD_TOKENS = 1024
UNKNOWN_OVERHEAD_TOKENS = 8192
FRAMING_TOKENS = 64  # what it may add to the messages that follow those it has counted
MARGIN_DAYS = 14
MARGIN_TOKENS_MAX = 500_000  # so that one absurd report cannot put a model beyond every budget

Cause = Literal["turn", "closing", "compaction", "handoff"]


class Bound(NamedTuple):
    """What a caller knows of its call before it is made."""

    size: Size
    output_tokens: int  # the cap that it wants
    output_tokens_min: int = OUTPUT_TOKENS_MIN  # the least that it will take
    cause: Cause = "turn"
    is_opening: bool = False  # the first of its conversation, with nothing found yet to lose


class Experience(Struct):
    """What one model on one server has shown. It is stored, and shared by all sessions."""

    overhead: int
    input_margin: int = 0
    output_margin: int = 0
    overbilled_on: int = 0  # the last day on which it needed a margin


class Quoter:
    """The bounds of one model's calls."""

    def __init__(self, model: Model, name: str, experience: Experience, store: Store) -> None:
        self._model = model
        self._name = name
        self._experience = experience
        self._store = store

    def input_tokens(self, size: Size) -> int:
        """The most that a request of this size should count as. `quote` adds any margin."""
        if isinstance(size, Counted):
            return size.tokens + size.new_bytes + size.spare_bytes + FRAMING_TOKENS
        return size.new_bytes + size.spare_bytes + self._experience.overhead

    def quote(self, input_tokens: int, output_tokens: int) -> Cost:
        input_tokens += self._experience.input_margin
        output_tokens += self._experience.output_margin + self._model.output_margin
        price = self._model.price
        nanos = price.worst_nanos(input_tokens, output_tokens) if price else 0
        return Cost(input_tokens + output_tokens, nanos)

    def learn(self, usage: Usage, input_tokens: int, output_cap: int) -> None:
        """From what a call was billed, beside what it was bounded at."""
        known = self._experience
        # The hidden prompt is part of every input, so it is no larger than the smallest.
        overhead = min(known.overhead, max(OVERHEAD_TOKENS, usage.input))
        input_excess = usage.input - input_tokens
        output_excess = usage.output - output_cap - self._model.output_margin
        was_overbilled = max(input_excess, output_excess) > 0
        if overhead == known.overhead and not was_overbilled:
            return
        known.overhead = overhead
        known.input_margin = _widened(known.input_margin, input_excess)
        known.output_margin = _widened(known.output_margin, output_excess)
        if was_overbilled:
            known.overbilled_on = _today()
        self._store.put_named(self._name, known)

    @property
    def widening(self) -> str | None:
        """For a person who wonders why so little fits."""
        known = self._experience
        margin = known.input_margin + known.output_margin
        if not margin:
            return None
        days = known.overbilled_on + MARGIN_DAYS - _today()
        return (
            f"Holds for {self._model.name} are {show(margin, 'tokens')} tokens wider than usual, "
            f"as it has billed above one. That lasts {days} more days, unless it does so again."
        )


class Quoters:
    """The daemon's experience of every model."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._experience: dict[str, Experience] = {}

    def of(self, model: Model) -> Quoter:
        name = f"model {model.name} {model.base_url}"
        if name not in self._experience:
            untried = Experience(OVERHEAD_TOKENS if model.built_in else UNKNOWN_OVERHEAD_TOKENS)
            self._experience[name] = self._store.get_named(name, Experience) or untried
        known = self._experience[name]
        if _today() > known.overbilled_on + MARGIN_DAYS:
            known.input_margin = 0
            known.output_margin = 0
        return Quoter(model, name, known, self._store)


def _today() -> int:
    return int(clock.now()) // DAY_S


def _widened(margin: int, excess: int) -> int:
    return margin if excess <= margin else min(2 * excess, MARGIN_TOKENS_MAX)
