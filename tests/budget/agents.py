"""Simulated runs. They ask the rules what the agent loop asks, in the same order."""

from outlayd.budget.accounts import NOTHING, Cost
from outlayd.budget.members import (
    CLOSING_NOTE_TOKENS,
    CLOSING_OUTPUT_TOKENS,
    OUTPUT_TOKENS_MIN,
    RunBudget,
    grant_minimum,
)
from outlayd.budget.requests import Call, Denied, Hold, MakeClosingCall, Spawn
from tests.budget.jobs import quote
from tests.budget.reference import Book, Entry

OUTPUT_TOKENS = 4096


class Run:
    def __init__(self, tree, parent, job, budget):
        self.world, self.tree, self.parent, self.job = tree.world, tree, parent, job
        grant = budget.grant and Book(budget.grant, tokens=budget.grant.tokens.base)
        self.entry = Entry(tree.book, parent and parent.entry, grant)
        self.depth = parent.depth + 1 if parent else 0
        self.children = []
        self.turns = list(job.turns)
        self.briefs = None  # while it delegates, those that have no helper or refusal yet
        self.input_tokens = job.opening_tokens
        self.sent_tokens = 0  # of its last call that was answered
        self.funded = False  # a call was admitted that had to leave a whole closing call paid for
        self.closing = self.needs_full_output = False
        self.ending = None
        self.wake_up(budget)
        tree.runs.append(self)

    def wake_up(self, budget):
        """Start with nothing but what is stored."""
        self.budget = budget
        self.asking = {}  # each undecided request, and its brief
        self.hold = None
        self.sent = self.driven = False

    def advance(self):
        if self.ending:
            return
        if self.briefs is not None:
            self._delegate()
        elif self.job.script:
            self._take(self.turns[0])
        elif self.closing:
            self._close()
        else:
            self._turn()

    def _ask(self, request, brief=None):
        self.asking[request] = brief
        self.world.asked[request] = self
        self.world.rules.submit(request)
        self.world.apply()

    def _expect(self, input_tokens):
        self.world.rules.expect(self.budget, quote, input_tokens)
        self.world.apply()

    def _turn(self):
        least = OUTPUT_TOKENS_MIN
        if self.needs_full_output:
            least = OUTPUT_TOKENS
        elif self.tree.budget.account.is_finishing and not self.parent:
            least = CLOSING_OUTPUT_TOKENS
        size, opening = self.input_tokens, not self.parent and not self.sent_tokens
        self.world.largest_input = max(self.world.largest_input, size)
        self._ask(Call(self.budget, quote, size, OUTPUT_TOKENS, output_min=least, opening=opening))

    def _close(self):
        """With all of the conversation if that fits, and else without its last exchange."""
        size = self.input_tokens + CLOSING_NOTE_TOKENS
        if self.sent_tokens and not self.budget.can_close_with(quote(size, CLOSING_OUTPUT_TOKENS)):
            size = self.sent_tokens + CLOSING_NOTE_TOKENS
        if self.budget.can_close_with(quote(size, OUTPUT_TOKENS_MIN)):
            self._expect(size)
            if not self.ending:
                self._ask(Call(self.budget, quote, size, CLOSING_OUTPUT_TOKENS, closing=True))
        else:
            self._go_unanswered(owed=self.funded)

    def _go_unanswered(self, owed):
        assert not owed or self.world.reserves_at_risk, "no closing call was paid for"
        self.end("findings")

    def _delegate(self):
        if not self.driven:
            self.driven = True
            if not self.job.script:
                self.world.largest_input = max(self.world.largest_input, self.input_tokens)
                self._expect(self.input_tokens)
            for child in self.children:
                self.world.later(child.advance)
        for brief in self.briefs[: None if self.turns[0].at_once or self.job.script else 1]:
            if not self.ending and brief in self.briefs and brief not in self.asking.values():
                minimum = grant_minimum(quote, brief.opening_tokens)
                options = {"catchable": self.job.script, "among": len(self.briefs)}
                self._ask(Spawn(self.budget, brief.grant, minimum, **options), brief)
        if self.ending or self.briefs or not all(child.ending for child in self.children):
            return
        turn, self.briefs = self.turns.pop(0), None
        self.input_tokens += turn.result_tokens * max(1, len(turn.briefs))
        self.world.agenda.pop(self.advance, None)
        if self.turns:
            self.advance()
        else:
            self.end("done")

    def _take(self, turn):
        self.briefs, self.driven = list(turn.briefs), False
        self.advance()

    def decided(self, request):
        """As in the daemon, a run wakes only some time after the decision."""
        brief, tree = self.asking.pop(request, None), self.tree
        match request.outcome:
            case Hold() as hold:
                self.hold = hold
                self.entry.hold(hold.cost)
                in_time = request.closing or tree.book.allows("time", tree.worked_ms + 1)
                assert in_time, "a step began after the time was up"
                self.world.later(self._send, request)
            case RunBudget() as budget:
                helper = Run(tree, self, brief, budget)
                self.children.append(helper)
                assert tree.book.allows("depth", helper.depth), "a helper is too deep"
                assert tree.book.allows("children", len(self.children)), "a helper too many"
                self.world.seen["granted helper" if budget.grant else "sharing helper"] += 1
                if self.ending:
                    helper.end("stopped")
                self.world.later(helper.advance)
                self._answered(brief)
            case Denied(why):
                self.world.seen[f"denied: {why}"] += 1
                self._answered(brief)
            case MakeClosingCall():
                self.closing = True
                self.world.later(self.advance)
            case _:
                self.world.later(self._cut)

    def _answered(self, brief):
        if not self.ending:
            self.briefs.remove(brief)
            self.world.later(self.advance)

    def _cut(self):
        if not self.ending:
            self._go_unanswered(owed=self.funded and not self.parent)

    def _send(self, call):
        if self.ending:
            self.settle(NOTHING)
            return
        self.sent = True
        self.funded |= bool(self.parent or self.sent_tokens)
        self.tree.budget.count_work(+1, self.world.now_ms)
        self.world.later(self._receive, call)

    def _receive(self, call):
        world, hold, luck = self.world, self.hold, self.world.rng.random()
        if self.ending or luck < world.faults:
            world.seen["cut stream"] += 1
            self.funded &= not call.closing  # a lost closing call leaves the findings
            self.settle(hold.cost, estimated=True)
        elif luck < 2 * world.faults:
            self.funded &= not call.closing
            self.settle(NOTHING)
        else:
            self._hear(call, hold, overbilled=luck < 2.1 * world.faults)
            return
        world.later(self.advance)

    def _hear(self, call, hold, overbilled):
        world, turn = self.world, self.turns[0]
        output = min(turn.reply_tokens, hold.output_tokens)
        cost = quote(int(call.input_tokens * world.rng.uniform(0.5, 1)), output)
        if overbilled:
            world.reserves_at_risk = True
            cost = Cost(2 * hold.cost.tokens, 2 * hold.cost.nanos)
        self.settle(cost)
        if self.ending:
            return
        if call.closing:
            world.seen["helper wrote up" if self.parent else "answer from the reserve"] += 1
            self.end("closed")
        elif output < min(turn.reply_tokens, OUTPUT_TOKENS):
            world.seen["cut off by a shrunken cap"] += 1
            self.needs_full_output = True
            self.advance()
        else:
            self.needs_full_output, self.sent_tokens = False, call.input_tokens
            self.input_tokens += output
            self._take(turn)

    def settle(self, cost, estimated=False):
        if self.sent:
            self.tree.budget.count_work(-1, self.world.now_ms)
        hold, self.hold, self.sent = self.hold, None, False
        self.entry.settle(cost, estimated)
        self.world.rules.settle(hold, cost, estimated=estimated, priced=True)
        self.world.apply()

    def _live_subtree(self):
        for child in self.children:
            if not child.ending:
                yield from child._live_subtree()
        yield self

    def end(self, ending):
        """Calls in flight below it are settled later, when their runs wake."""
        runs, rules = list(self._live_subtree()), self.world.rules
        for run in runs:
            run.ending = ending if run is self else "stopped"
            run.entry.end()
        rules.withdraw([request for run in runs for request in run.asking])
        for run in runs:
            rules.end(run.budget)
        if self.parent and self.parent.driven:
            self.world.later(self.parent.advance)
        self.world.apply()
