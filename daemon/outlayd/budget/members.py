"""Trees and runs as the budget sees them: which accounts pay, and what is kept for the answer."""

from collections.abc import Callable, Iterator, Sequence

from outlayd.budget.accounts import NOTHING, Account, Cost, Grant, Limit, Pool, TreeAccount

OUTPUT_TOKENS_MIN = 256
CLOSING_OUTPUT_TOKENS = 2048
CLOSING_NOTE_TOKENS = 400  # the words that ask for a closing answer
FINDINGS_TOKENS = 1000  # kept for each helper, up to a tenth of the limit

# The most that a call can cost, from its input bound and its output cap. It never falls as
# either grows.
Quote = Callable[[int, int], Cost]


def closing_cost(quote: Quote, input_tokens: int) -> Cost:
    return quote(input_tokens + CLOSING_NOTE_TOKENS, CLOSING_OUTPUT_TOKENS)


def grant_minimum(quote: Quote, input_tokens: int) -> int:
    """A first call and a closing one."""
    return quote(input_tokens, OUTPUT_TOKENS_MIN).tokens + closing_cost(quote, input_tokens).tokens


class Chain:
    """The accounts that pay for a call, innermost first. Runs without a grant share one."""

    __slots__ = ("accounts", "funders", "grant", "limits")

    def __init__(self, accounts: list[Account]) -> None:
        self.accounts = accounts
        self.grant = accounts[0] if isinstance(accounts[0], Grant) else None
        # What a grant made from here draws on.
        self.funders = (self.grant.tokens,) if self.grant else tuple(a.tokens for a in accounts)
        # Each limit, and whether this chain's spending is already earmarked there.
        self.limits = (
            *((a.tokens, a.tokens not in self.funders) for a in accounts),
            *((a.usd, False) for a in accounts if not isinstance(a, Grant | Pool)),
        )


class Reserve:
    """One closing call's cost, set aside. It grows only into what is free."""

    __slots__ = ("_closing", "_input_tokens", "_quote", "_with_findings", "amounts", "helpers")

    def __init__(self, limits: tuple[Limit, ...], closing: Cost = NOTHING) -> None:
        self.amounts = dict.fromkeys(limits, 0)
        self.helpers = 0  # live ones below its run, and children whose results are not yet read
        self._quote: Quote | None = None
        self._input_tokens = 0
        self._closing = self._with_findings = closing
        for limit in limits:
            limit.reserves += (self,)
            self.top_up(limit)

    def expect(self, quote: Quote | None, input_tokens: int) -> None:
        """Aim for a closing call over this much conversation, or for none."""
        self._quote = quote
        self._input_tokens = input_tokens
        self._closing = closing_cost(quote, input_tokens) if quote else NOTHING
        self.count_helpers(0)

    def count_helpers(self, change: int) -> None:
        self.helpers += change
        self._with_findings = self._closing
        if self._quote and self.helpers:
            findings = self.helpers * FINDINGS_TOKENS
            self._with_findings = closing_cost(self._quote, self._input_tokens + findings)
        for limit in self.amounts:
            self.top_up(limit)

    def lack(self, limit: Limit, value: int) -> int:
        """How much more it would keep if the limit had this value, and room enough."""
        want = min(self._with_findings[limit.part], self._closing[limit.part] + value // 10)
        return want - self.amounts[limit]

    def top_up(self, limit: Limit) -> None:
        if lack := self.lack(limit, limit.most):
            self._keep(limit, self.amounts[limit] + min(lack, max(0, limit.free)))

    def release(self) -> None:
        for limit in self.amounts:
            self._keep(limit, 0)

    def close(self) -> None:
        self.release()
        for limit in self.amounts:
            limit.reserves = tuple(other for other in limit.reserves if other is not self)
        self.amounts = {}

    def _keep(self, limit: Limit, amount: int) -> None:
        limit.reserved += amount - self.amounts[limit]
        self.amounts[limit] = amount


class TreeBudget:
    """The accounts of one prompt. `outer` has any beyond the session's, such as a day's."""

    def __init__(
        self, account: TreeAccount, session: Account, pool: Pool, outer: Sequence[Account] = ()
    ) -> None:
        self.account = account
        self.session = session
        self.pool = pool
        account.tokens.replaced_by = (session.tokens, session.usd)
        account.usd.replaced_by = (session.usd,)
        self.root_chain = Chain([account, session, *outer])
        self.helper_chain = Chain([account, pool, session, *outer])
        self.outermost = self.root_chain.accounts[-1]
        self._working = 0
        self._clocked_ms = 0

    def count_work(self, change: int, now_ms: int) -> None:
        """Working time runs while any model call or tool of the tree does."""
        self.account.time.spent = self.working_ms(now_ms)
        self._clocked_ms = now_ms
        self._working += change

    def working_ms(self, now_ms: int) -> int:
        return self.account.time.spent + (now_ms - self._clocked_ms if self._working else 0)


class RunBudget:
    """One run's place among the accounts. A root and a helper with a grant keep a reserve."""

    __slots__ = ("chain", "children", "depth", "grant", "parent", "reserve", "tree")

    def __init__(
        self,
        tree: TreeBudget,
        parent: "RunBudget | None",
        grant: Grant | None,
        *,
        keeps_reserve: bool = True,
    ) -> None:
        self.tree = tree
        self.parent = parent
        self.grant = grant
        self.children = 0
        self.depth: int = parent.depth + 1 if parent else 0
        self.reserve: Reserve | None = None
        self.chain: Chain
        if parent is None:
            self.chain = tree.root_chain
            if keeps_reserve:
                limits = tuple(limit for limit, _ in self.chain.limits)
                self.reserve = Reserve(limits, tree.account.closing)
            return
        self.chain = parent.helper_chain
        if grant:
            grant.open(self.chain.funders)
            self.chain = Chain([grant, *self.chain.accounts])
            self.reserve = Reserve((grant.tokens,))
        parent.children += 1
        tree.account.depth.spent = max(tree.account.depth.spent, self.depth)
        tree.account.children.spent = max(tree.account.children.spent, parent.children)
        for reserve in parent.reserves_above():
            reserve.count_helpers(+1)

    @property
    def helper_chain(self) -> Chain:
        return self.chain if self.parent else self.tree.helper_chain

    def reserves_above(self) -> Iterator[Reserve]:
        """This run's reserve and its ancestors'."""
        run: RunBudget | None = self
        while run:
            if run.reserve:
                yield run.reserve
            run = run.parent

    def room(self, limit: Limit, earmarked: bool) -> int:
        """How much of a limit this run could hold now, its own reserve included."""
        room = limit.free + limit.earmarked if earmarked else limit.free
        return room + self.reserve.amounts.get(limit, 0) if self.reserve else room

    def can_close_with(self, cost: Cost) -> bool:
        limits = self.reserve.amounts if self.reserve else ()
        return all(cost[limit.part] <= self.room(limit, False) for limit in limits)

    def end(self) -> None:
        if self.reserve:
            self.reserve.close()
        if self.grant:
            self.grant.close()
        # The parent goes on counting this run until it has read the result.
        if self.parent and self.parent.parent:
            for reserve in self.parent.parent.reserves_above():
                reserve.count_helpers(-1)
