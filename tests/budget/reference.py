"""A naive ledger. It knows what each run spent and holds, and adds everything up afresh."""

from outlayd.budget.accounts import Pool

MONEY = ("tokens", "usd")


class Book:
    """One account: its limits as they were set, and the runs that it pays for."""

    def __init__(self, account, **limits):
        self.account = account  # the real one, which is only ever compared with
        self.limits = {"tokens": None, "usd": None, **limits}
        self.runs = []
        self.grants = []  # the books of the live grants that draw on it
        self.session = None  # of a tree's book

    def limit(self, name):
        if self.session and name in MONEY:
            lifted_by = MONEY if name == "tokens" else ("usd",)
            if any(self.session.limits[other] is not None for other in lifted_by):
                return None
        return self.limits[name]

    def totals(self):
        """Spent, estimated and held: each in tokens, then in nanodollars."""
        return [*map(sum, zip((0,) * 6, *[run.figures for run in self.runs], strict=True))]

    def used(self, name):
        totals, part = self.totals(), MONEY.index(name)
        return totals[part] + totals[4 + part]

    def earmarked(self):
        return sum(max(0, grant.limits["tokens"] - grant.used("tokens")) for grant in self.grants)

    def allows(self, name, amount):
        limit = self.limit(name)
        return limit is None or amount <= limit

    def compare(self):
        tokens, usd = self.account.tokens, self.account.usd
        real = [tokens.spent, usd.spent, tokens.estimated, usd.estimated, tokens.held, usd.held]
        assert real == self.totals(), "an account does not add up"
        assert tokens.earmarked == self.earmarked(), "earmarks do not add up"
        assert not usd.earmarked, "dollars are earmarked"
        for name, limit in zip(MONEY, (tokens, usd), strict=True):
            assert limit.value == self.limit(name), "a limit is not as it was set"
            kept = sum([reserve.amounts[limit] for reserve in limit.reserves])
            assert limit.reserved == kept >= 0, "reserves do not add up"
        assert not (isinstance(self.account, Pool) and tokens.reserved), "the pool has a reserve"

    def check_at_rest(self):
        for limit in (self.account.tokens, self.account.usd):
            left = (limit.held, limit.earmarked, limit.reserved, limit.reserves)
            assert left == (0, 0, 0, ()), "something is still set aside"


class Entry:
    """One run's line in the books."""

    def __init__(self, tree, parent, grant):
        self.figures = [0] * 6
        self.grant = grant
        self.tree = tree
        if parent is None:
            self.books = [tree, tree.session]
            self.below = [tree, tree.session, tree.session.pool]
            self.funders_below = self.below
        else:
            self.books = self.below = [grant, *parent.below] if grant else parent.below
            self.funders_below = [grant] if grant else parent.funders_below
        self.funders = parent.funders_below if grant else []
        for book in self.books:
            book.runs.append(self)
        for book in self.funders:
            book.grants.append(grant)
            promised = book.used("tokens") + book.earmarked()
            assert book.allows("tokens", promised), "a grant was made past a limit"

    def hold(self, cost):
        self.figures[4:] = cost
        for book in self.books:
            for name in MONEY:
                if book.limit(name) is not None:
                    assert book.allows(name, book.used(name)), "a hold was admitted past a limit"

    def settle(self, cost, estimated):
        self.figures[4:] = 0, 0
        for part, amount in enumerate(cost):
            self.figures[part] += amount
            self.figures[2 + part] += amount * estimated

    def end(self):
        for book in self.funders:
            book.grants.remove(self.grant)
