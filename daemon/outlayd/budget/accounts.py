"""Accounts: limits, and what stands against them.

For a limit in tokens or dollars:

    free = value - spent - held - earmarked - reserved

Declared fields are stored. What `__post_init__` adds is rebuilt from the live runs, so a hold, an
earmark or a reserve can never outlast what it was for.
"""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from outlay_protocol.status import LimitName, Policy, Source

NO_LIMIT = 1 << 100  # stands in for an absent limit in arithmetic


class Cost(NamedTuple):
    tokens: int
    nanos: int


NOTHING = Cost(0, 0)


class Claim(Protocol):
    """A closing reserve, as a limit sees it."""

    def lack(self, limit: "Limit", value: int) -> int: ...
    def top_up(self, limit: "Limit") -> None: ...


class Limit(Struct, eq=False, dict=True, omit_defaults=True):
    name: LimitName
    base: int | None = None  # as it was set; None is no limit
    raised: int = 0  # added by answers to pauses
    source: Source = "default"
    spent: int = 0  # for depth and children, the most that any run has reached
    estimated: int = 0  # the part of `spent` that no provider confirmed

    def __post_init__(self) -> None:
        self.part = int(self.name == "usd")  # which part of a Cost counts here
        self.held = 0
        self.earmarked = 0
        self.reserved = 0
        self.reserves: tuple[Claim, ...] = ()
        self.replaced_by: tuple[Limit, ...] = ()

    @property
    def value(self) -> int | None:
        if self.base is None:
            return None
        for other in self.replaced_by:
            if other.base is not None:
                return None
        return self.base + self.raised

    @property
    def most(self) -> int:
        value = self.value
        return NO_LIMIT if value is None else value

    @property
    def free(self) -> int:
        return self.most - self.spent - self.held - self.earmarked - self.reserved

    @property
    def attainable(self) -> int:
        """What would be free if every hold and earmark came back."""
        return self.most - self.spent - self.reserved

    def set(self, base: int | None, source: Source) -> None:
        self.base = base
        self.raised = 0
        self.source = source

    def top_up_reserves(self) -> None:
        for reserve in self.reserves:
            reserve.top_up(self)


class Account(
    Struct, eq=False, dict=True, weakref=True, omit_defaults=True, kw_only=True, tag="session"
):
    """A session's, and what every other kind of account has."""

    tokens: Limit
    usd: Limit
    unpriced_calls: int = 0

    def hold(self, cost: Cost) -> None:
        self.tokens.held += cost.tokens
        self.usd.held += cost.nanos

    def charge(self, cost: Cost, *, estimated: bool, priced: bool) -> None:
        self.tokens.spent += cost.tokens
        self.usd.spent += cost.nanos
        if estimated:
            self.tokens.estimated += cost.tokens
            self.usd.estimated += cost.nanos
        if cost.tokens and not priced:
            self.unpriced_calls += 1


class Pool(Account, kw_only=True, tag="pool"):
    """What all of a session's helpers may spend, and the least and most of one grant."""

    floor: int | None = None
    ceiling: int | None = None


class TreeAccount(Account, kw_only=True, tag="tree"):
    """One prompt's."""

    depth: Limit
    children: Limit
    time: Limit
    preset: str
    policy: Policy
    # What ran out, once the tree is finishing without helpers. Time counts as money.
    finishing: Literal["no", "shape", "money"] = "no"
    # What the root's last call left paid for. After a restart it is reserved again at once, before
    # another tree on the session's account can go on and spend it.
    closing: Cost = NOTHING

    @property
    def is_finishing(self) -> bool:
        return self.finishing != "no"


class Grant(Account, kw_only=True, tag="grant"):
    """Its unspent tokens stay earmarked on its funders, from `open` until `close`."""

    def __post_init__(self) -> None:
        self._funders: tuple[Limit, ...] = ()
        self._earmark = 0

    def open(self, funders: tuple[Limit, ...]) -> None:
        self._funders = funders
        self._earmark = 0  # a lost call may have been charged before it had any
        self._redraw()

    def close(self) -> None:
        self._earmark_only(0)
        self._funders = ()

    def hold(self, cost: Cost) -> None:
        super().hold(cost)
        self._redraw()

    def charge(self, cost: Cost, *, estimated: bool, priced: bool) -> None:
        super().charge(cost, estimated=estimated, priced=priced)
        self._redraw()

    def _redraw(self) -> None:
        self._earmark_only(max(0, self.tokens.most - self.tokens.spent - self.tokens.held))

    def _earmark_only(self, tokens: int) -> None:
        for funder in self._funders:
            funder.earmarked += tokens - self._earmark
        self._earmark = tokens


def new_session_account() -> Account:
    return Account(tokens=Limit("tokens"), usd=Limit("usd"))


def new_pool() -> Pool:
    return Pool(tokens=Limit("helper_tokens"), usd=Limit("usd"))


def new_grant(tokens: int) -> Grant:
    return Grant(tokens=Limit("grant", tokens, source="parent"), usd=Limit("usd"))
