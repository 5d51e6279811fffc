"""A session under the rules, with short ways to ask them for things."""

from outlayd.budget import presets
from outlayd.budget.accounts import new_pool, new_session_account
from outlayd.budget.members import RunBudget, TreeBudget, grant_minimum
from outlayd.budget.requests import Call, Spawn
from outlayd.budget.rules import Rules
from outlayd.config import Config
from tests.budget.jobs import quote


class Session:
    def __init__(self, tokens=None, usd=None, pool=None, slots=8):
        self.now_ms = 0
        self.rules = Rules(slots, lambda: self.now_ms)
        self.account, self.pool = new_session_account(), new_pool()
        self.tokens, self.trees = self.account.tokens, []
        self.set(self.tokens, tokens)
        self.set(self.account.usd, usd)
        self.set(self.pool.tokens, pool)

    def set(self, limit, value):
        limit.set(value, "session")
        self.rules.limits_changed(self.trees)

    def root(self, policy="pause", preset="unlimited", **limits):
        account = presets.find(preset, Config()).new_account(policy)
        self.trees.append(TreeBudget(account, self.account, self.pool))
        for name, value in limits.items():
            self.set(getattr(account, name), value)
        return RunBudget(self.trees[-1], None, None)

    def call(self, run, input_tokens=1000, output_tokens=1000, **options):
        return self._submit(Call(run, quote, input_tokens, output_tokens, **options))

    def spawn(self, parent, grant=None):
        tokens = (grant, grant) if isinstance(grant, int) else grant
        return self._submit(Spawn(parent, tokens, grant_minimum(quote, 1000)))

    def helper(self, parent, grant=None):
        helper = self.spawn(parent, grant).outcome
        assert isinstance(helper, RunBudget)
        return helper

    def settle(self, call, tokens=None):
        """For this many tokens of input, or for the whole hold."""
        cost = call.outcome.cost if tokens is None else quote(tokens, 0)
        self.rules.settle(call.outcome, cost, estimated=False, priced=True)

    def spend(self, run, tokens):
        self.settle(self.call(run, tokens, 0))

    def go_on(self, tree, more):
        raises = self.rules.raises(tree, more)
        self.rules.go_on(tree, raises)
        return raises

    def keep_reserve(self, run, input_tokens=1000):
        self.rules.expect(run, quote, input_tokens)

    def state(self, request):
        if request.outcome is None:
            return self.rules.waiting_for(request)
        return type(request.outcome).__name__

    def _submit(self, request):
        self.rules.submit(request)
        return request
