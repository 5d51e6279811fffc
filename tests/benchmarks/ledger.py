"""What one step costs the budget rules in a tree of 10 runs, and in one of 10,000.

Run it as `python -m tests.benchmarks.ledger`. Every helper is at depth 3 in both trees.
"""

import gc
import time
from collections import deque
from itertools import cycle

from outlayd.budget.requests import Hold
from outlayd.budget.rules import Decided
from tests.budget.jobs import quote
from tests.budget.support import Session

SIZES = (10, 10_000)
STEPS = 200
ROUNDS = 7
CALL = quote(1000, 1000)
GRANT = 10**8


class Tree:
    def __init__(self, runs, grant):
        self.session = session = Session(tokens=10**14, usd=10**18)
        self.root, self.root_tokens = session.root(children=None), 10**7
        session.keep_reserve(self.root, self.root_tokens)
        self.parent = session.helper(session.helper(self.root))
        self.helpers = [session.helper(self.parent, grant) for _ in range(runs - 3)]
        self.admitted = deque()
        self.sizes = cycle([(1000, 1000)])  # of each call's input and output

    def leave(self, tokens=None, nanos=None):
        """Lower the session's limits until only this much is free."""
        for limit, free in ((self.session.tokens, tokens), (self.session.account.usd, nanos)):
            while free is not None and limit.free != free:  # the reserve follows the limit
                self.session.set(limit, limit.most - limit.free + free)

    def ask_all(self, state):
        calls = [self.session.call(helper, *next(self.sizes)) for helper in self.helpers]
        assert self.session.state(calls[-1]) == state
        self.collect()

    def collect(self):
        effects = self.session.rules.effects
        while effects:
            effect = effects.popleft()
            if isinstance(effect, Decided) and isinstance(effect.request.outcome, Hold):
                self.admitted.append(effect.request)

    def next_call(self):
        """A call settles for nothing, so that the limits stay as tight, and its run asks again."""
        call = self.admitted.popleft()
        self.session.settle(call, 0)
        self.session.call(call.run, *next(self.sizes))
        self.collect()

    def trickle(self):
        """The reserve gives up enough for one parked call, which spends it and asks again."""
        self.root_tokens -= CALL.tokens
        self.session.keep_reserve(self.root, self.root_tokens)
        self.collect()
        call = self.admitted.popleft()
        self.session.settle(call)
        self.session.call(call.run)
        self.collect()

    def spawn_and_end(self):
        self.session.rules.end(self.session.helper(self.parent, 5000))
        self.collect()


def calls_fit(tree):
    tree.session.call(tree.helpers[0])
    tree.collect()


def waiting_for_slots(tree):
    tree.session.rules.set_slots(2)
    tree.ask_all("slot")


def waiting_for_tokens(tree):
    tree.leave(tokens=2 * CALL.tokens)
    tree.ask_all("budget")


def waiting_for_dollars(tree):
    tree.leave(nanos=2 * CALL.nanos)
    tree.ask_all("budget")


def waiting_for_both(tree):
    """Calls of two shapes, so that the limit which the first in line waits for keeps changing."""
    tree.leave(tokens=12_000, nanos=quote(8500, 3500).nanos)
    tree.sizes = cycle([(7000, 300), (7000, 300), (500, 3000), (500, 3000)])
    tree.ask_all("budget")


def parked(tree):
    tree.leave(tokens=20_000)
    tree.sizes = cycle([(50_000, 1000)])
    tree.ask_all("pause")
    tree.sizes = cycle([(1000, 1000)])


def parked_but_one(tree):
    parked(tree)
    tree.session.call(tree.parent)
    tree.collect()


def barely_parked(tree):
    tree.leave(tokens=0)
    tree.ask_all("pause")


def spawns_waiting(tree):
    """A grant from within a grant does not queue behind them."""
    tree.leave(tokens=0)
    spawns = [tree.session.spawn(tree.parent, GRANT) for _ in tree.helpers]
    assert tree.session.state(spawns[-1]) == "budget"
    tree.parent = tree.helpers[0]
    tree.session.keep_reserve(tree.parent)
    tree.collect()


CASES = [
    ("call: it fits", None, calls_fit, Tree.next_call),
    ("call: it fits in its grant", GRANT, calls_fit, Tree.next_call),
    ("call: all wait for a slot", None, waiting_for_slots, Tree.next_call),
    ("call: all wait for tokens", None, waiting_for_tokens, Tree.next_call),
    ("call: all wait for dollars, in grants", GRANT, waiting_for_dollars, Tree.next_call),
    ("call: all wait for tokens and dollars", None, waiting_for_both, Tree.next_call),
    ("call: the rest are parked", None, parked_but_one, Tree.next_call),
    ("call: all are parked, and one comes to fit", None, barely_parked, Tree.trickle),
    ("spawn and end: it fits", None, calls_fit, Tree.spawn_and_end),
    ("spawn and end: all wait for a slot", None, waiting_for_slots, Tree.spawn_and_end),
    ("spawn and end: all wait for grants", GRANT, spawns_waiting, Tree.spawn_and_end),
    ("spawn and end: the rest are parked", None, parked, Tree.spawn_and_end),
]


def step_us(runs, grant, prepare, step):
    tree = Tree(runs, grant)
    prepare(tree)
    gc.collect()
    rounds_s = []
    for _ in range(ROUNDS):
        started_s = time.process_time()
        for _ in range(STEPS):
            step(tree)
        rounds_s.append(time.process_time() - started_s)
    return min(rounds_s) / STEPS * 1e6


def main():
    print(f"{'microseconds a step':44}{SIZES[0]:>8,} runs{SIZES[1]:>8,} runs   ratio")
    for name, *case in CASES:
        small, large = (step_us(runs, *case) for runs in SIZES)
        print(f"{name:44}{small:13.1f}{large:13.1f}{large / small:8.2f}")


if __name__ == "__main__":
    main()
