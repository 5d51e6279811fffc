"""One seed of the simulation: a session, its trees, a person, and bad luck."""

import random

import msgspec

from outlay_protocol.status import UNITS
from outlayd.budget import presets
from outlayd.budget.accounts import NOTHING, new_pool, new_session_account
from outlayd.budget.members import RunBudget, TreeBudget
from outlayd.budget.requests import Denied
from outlayd.budget.rules import Decided, RanOut, Rules
from outlayd.config import Config
from tests.budget.agents import Run
from tests.budget.jobs import INPUT_NANOS, long_job, random_job, random_limit
from tests.budget.reference import MONEY, Book

STEPS_MAX = 20_000
TREE_LIMITS = (*MONEY, "depth", "children", "time")
NORMAL = presets.find("normal", Config())


class Tree:
    def __init__(self, world):
        rng = world.rng
        self.world, self.runs, self.worked_ms = world, [], 0
        self.book = Book(NORMAL.new_account(rng.choice(["pause", "pause", "finish", "fail"])))
        self.book.session = world.session
        for name in TREE_LIMITS:
            world.set_limit(self.book, name)
        self.open()
        if world.large:
            job = long_job(rng, world.grant_tokens)
        else:
            job = random_job(rng, rng.choice([500, 1500, 6000]), world.grant_tokens)
        self.root = Run(self, None, job, RunBudget(self.budget, None, None))
        world.later(self.root.advance)

    def open(self):
        session = self.world.session
        self.budget = TreeBudget(self.book.account, session.account, session.pool.account)

    def make_live(self):
        """Rebuild from what is stored, and charge the calls that were in flight."""
        self.open()
        lost = [(run, run.hold.cost if run.sent else NOTHING) for run in self.runs if run.hold]
        for run in self.runs:
            grant = run.entry.grant and run.entry.grant.account
            run.wake_up(RunBudget(self.budget, run.parent and run.parent.budget, grant))
        for run, cost in lost:
            run.entry.settle(cost, estimated=True)
            run.funded &= not run.closing
            for account in run.budget.chain.accounts:
                account.charge(cost, estimated=True, priced=True)
        for run in reversed(self.runs):
            if run.ending:
                self.world.rules.end(run.budget)
        self.world.later(self.root.advance)


class World:
    def __init__(self, seed, seen):
        self.rng = rng = random.Random(seed)
        self.seen = seen  # counts of what happened, to show what a run of seeds covered
        self.now_ms = 0
        self.rules = Rules(rng.choice([1, 2, 8]), lambda: self.now_ms)
        self.agenda = {}  # what may happen next, in any order
        self.asked = {}
        self.large = rng.random() < 0.1  # limits of 200k or more, and jobs that may reach them
        self.grant_tokens = 30_000 if self.large else rng.choice([30_000, 150_000])
        self.faults = rng.choice([0, 0.03, 0.15])
        self.upsets = rng.choice([0, 0.03, 0.1]) / (5 if self.large else 1)
        self.largest_input = 0
        # Nothing can keep a reserve whole under a lowered limit or a bill above its hold.
        self.reserves_at_risk = False
        self.session = Book(new_session_account())
        self.session.pool = Book(new_pool())
        self.set_limit(self.session, "tokens")
        if rng.random() < 0.6:
            self.set_limit(self.session, "usd")
        self.set_limit(self.session.pool, "tokens")
        self.set_grant_range()
        self.trees = []
        self.to_start = rng.choice([1, 2])

    def later(self, action, *arguments):
        self.agenda[action] = arguments

    def run(self):
        rng = self.rng
        for _ in range(STEPS_MAX):
            cards = [tree for tree in self.trees if self.rules.parked(tree.budget)]
            if self.to_start and (not self.agenda or rng.random() < 0.5):
                self.to_start -= 1
                self.trees.append(Tree(self))
            elif cards and (not self.agenda or rng.random() < 0.1):
                self.answer(rng.choice(cards))
            elif not self.agenda:
                return self.check_at_rest()
            elif rng.random() < self.upsets:
                rng.choice([self.change_limit, self.change_limit, self.cancel, self.crash])()
            else:
                action = rng.choice(list(self.agenda))
                action(*self.agenda.pop(action))
            self.apply()
            self.check()
            self.tick(rng.getrandbits(9))
        raise AssertionError("it never ends")

    def tick(self, ms):
        self.now_ms += ms
        for tree in self.trees:
            tree.worked_ms += ms * any(run.sent for run in tree.runs)

    def apply(self):
        while self.rules.effects:
            match self.rules.effects.popleft():
                case Decided(request):
                    self.asked.pop(request).decided(request)
                case RanOut(request, limits, then):
                    self.seen[f"{then}: {limits[0].name}"] += 1
                    if not isinstance(request.outcome, Denied):
                        self.check_not_early(limits)
                    root = self.asked[request].tree.root
                    if then == "fail" and not root.ending:
                        root.end("failed")

    def answer(self, tree):
        rng = self.rng
        choice = rng.choice(["continue"] * 6 + ["finish"] * 3 + ["stop"])
        self.seen[f"choice: {choice}"] += 1
        if choice == "stop":
            tree.root.end("stopped")
        elif choice == "finish":
            self.rules.finish(tree.budget)
        else:
            more = dict.fromkeys(UNITS.values(), 1) if rng.random() < 0.3 else {}
            raises = self.rules.raises(tree.budget, more)
            self.rules.go_on(tree.budget, raises)
            for book in (tree.book, self.session, self.session.pool):
                for name in book.limits:
                    if amount := raises.get(getattr(book.account, name)):
                        assert amount > 0, "continue lowered a limit"
                        book.limits[name] += amount

    def set_limit(self, book, name):
        book.limits[name] = value = random_limit(self.rng, name, self.large)
        getattr(book.account, name).set(value, "session")

    def set_grant_range(self):
        pool, rng = self.session.pool.account, self.rng
        floor, ceiling = sorted(rng.randint(0, self.grant_tokens) for _ in range(2))
        pool.floor = floor if rng.random() < 0.2 else None
        pool.ceiling = ceiling if rng.random() < 0.2 else None

    def change_limit(self):
        def money():
            return [book.limit(name) for book in books for name in MONEY]

        rng, books = self.rng, [self.session, *(tree.book for tree in self.trees)]
        before = money()
        book = rng.choice([self.session.pool, *books])
        if book is not self.session.pool:
            self.set_limit(book, rng.choice(list(book.limits)))
        elif rng.random() < 0.5:
            self.set_limit(book, "tokens")
        else:
            self.set_grant_range()
        pairs = zip(before, money(), strict=True)
        lowered = any(new is not None and (old is None or new < old) for old, new in pairs)
        self.seen["lowering" if lowered else "other change of limit"] += 1
        self.reserves_at_risk |= lowered
        self.rules.limits_changed([tree.budget for tree in self.trees])

    def cancel(self):
        if live := [run for tree in self.trees for run in tree.runs if not run.ending]:
            self.seen["cancel"] += 1
            self.rng.choice(live).end("stopped")

    def crash(self):
        self.seen["crash"] += 1
        for tree in self.trees:
            tree.budget.count_work(0, self.now_ms)
        for book in self.books():
            book.account = msgspec.json.decode(
                msgspec.json.encode(book.account), type=type(book.account)
            )
        self.rules = Rules(self.rules.slots, self.rules.now_ms)
        self.agenda.clear()
        for tree in self.trees:
            tree.make_live()

    def books(self):
        yield self.session
        yield self.session.pool
        for tree in self.trees:
            yield tree.book
            yield from [run.entry.grant for run in tree.runs if run.entry.grant]

    def check(self):
        for book in self.books():
            book.compare()
        holds = sum(run.hold is not None for tree in self.trees for run in tree.runs)
        assert holds == self.rules.in_flight <= self.rules.slots, "slots do not add up"
        for tree in self.trees:
            assert tree.budget.working_ms(self.now_ms) == tree.worked_ms, "time does not add up"
            for request in () if self.agenda else self.rules.parked(tree.budget):
                assert request.blocking(self.now_ms), "a step that fits is still parked"

    def check_not_early(self, limits):
        for limit in limits:
            if limit.name not in (*MONEY, "helper_tokens"):
                continue
            tokens = limit.most // (INPUT_NANOS if limit.name == "usd" else 1)
            # Output is dearer than input, so a call's dollars are less small than its tokens.
            small = self.largest_input <= tokens // (40 if limit.name == "usd" else 20)
            if tokens >= 200_000 and small and self.grant_tokens <= tokens * 0.15:
                self.seen["large limit ran out"] += 1
                assert 2 * limit.spent >= limit.most, "a limit ran out before half was spent"

    def check_at_rest(self):
        for tree in self.trees:
            assert all(run.ending for run in tree.runs), "deadlock"
            assert not self.rules.undecided(tree.budget), "a request outlived its run"
            self.seen["trees"] += 1
            self.seen[f"root {tree.root.ending}"] += 1
        for book in self.books():
            book.check_at_rest()
