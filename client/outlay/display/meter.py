"""The budget meter: in each unit, the limit that is closest to running out."""

from typing import NamedTuple

from outlay.display import text
from outlay_protocol.amounts import Unit, show, usd_nanos
from outlay_protocol.status import AccountStatus, Budget


class Gauge(NamedTuple):
    label: str
    unit: Unit
    used: int
    limit: int | None
    held: int = 0
    in_all: int = 0  # the session's total, where this is one prompt's figure

    @property
    def share(self) -> float:
        """How full it is, from 0 to 1."""
        if self.limit is None:
            return 0
        return min(1, self.used / self.limit) if self.limit else 1

    @property
    def figures(self) -> str:
        """Such as `12k/400k`."""
        used = show(self.used, self.unit)
        return used if self.limit is None else f"{used}/{show(self.limit, self.unit)}"

    def __str__(self) -> str:
        label = "" if self.unit in ("usd", "time") else f" {self.label}"
        in_all = f" ({show(self.in_all, self.unit)} in all)" if self.in_all > self.used else ""
        return self.figures + label + in_all


def gauges(budget: Budget) -> list[Gauge]:
    """Tokens come first. Dollars are left out where the cost is unknown."""
    accounts = (budget.session, budget.tree)
    found = [_tightest([_tokens("tokens", account) for account in accounts])]
    if budget.session.used.usd is not None:
        found.append(_tightest([_dollars(account) for account in accounts]))
    if budget.helpers.limits.tokens is not None:
        found.append(_tokens("for helpers", budget.helpers))
    used = budget.tree.used
    limits = budget.tree.limits
    if used.children:
        most = limits.children if isinstance(limits.children, int) else None
        found.append(Gauge("helpers", "count", used.children, most))
    most_ms = limits.seconds * 1000 if isinstance(limits.seconds, int) else None
    return [*found, Gauge("time", "time", (used.seconds or 0) * 1000, most_ms)]


def line(budget: Budget) -> str:
    parts = [str(gauge) for gauge in gauges(budget)]
    if budget.session.used.usd is None:
        parts.insert(1, text.dollars(None))
    if estimated := budget.session.estimated.tokens:
        parts.append(f"{text.tokens(estimated)} estimated")
    return " · ".join(parts)


def _tokens(label: str, account: AccountStatus) -> Gauge:
    used = account.used.tokens or 0
    held = account.held.tokens or 0
    return Gauge(label, "tokens", used, account.limits.tokens, held)


def _dollars(account: AccountStatus) -> Gauge:
    limit = account.limits.usd
    used, held = (usd_nanos(amounts.usd or "0") for amounts in (account.used, account.held))
    return Gauge("dollars", "usd", used, None if limit is None else usd_nanos(limit), held)


def _tightest(candidates: list[Gauge]) -> Gauge:
    """The first is the session's."""
    one = min(candidates, key=lambda one: (one.limit is None, (one.limit or 0) - one.used))
    return one._replace(in_all=candidates[0].used)
