"""What a tree says of itself on its pause card: what is done, what remains, and its cost."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from outlayd.agent.records import CutShort, Done
from outlayd.agent.run import Run
from outlayd.budget.accounts import NOTHING, Cost
from outlayd.metering.card import Piece, Progress
from outlayd.metering.spender import Spender
from outlayd.providers.messages import Reply

REPLY_TOKENS = 500  # a usual reply, for an estimate


class _Brief(msgspec.Struct):
    brief: str


def progress_of(
    runs: Sequence[Run], spender: Spender, *, root_is_script: bool, is_priced: bool
) -> Progress:
    """`runs` begins with the root, and has each parent before its helpers."""

    def step_cost(run: Run) -> Cost:
        return NOTHING if root_is_script and not run.parent else _step_cost(run, spender)

    done = [Piece(run.record.title, run.findings()) for run in runs if _has_answered(run)]
    remains = [piece for run in runs if not run.has_ended for piece in _what_remains(run)]
    estimate, is_by_siblings = _estimate(runs, step_cost)
    basis = "to finish, going by finished helpers" if is_by_siblings else "for one more round"
    return Progress(done, remains, estimate, is_priced, basis)


def _has_answered(run: Run) -> bool:
    return isinstance(run.phase, Done | CutShort)


def _what_remains(run: Run) -> list[Piece]:
    briefs = [Piece(brief) for brief in _unstarted_briefs(run)]
    only_waits_for_helpers = (briefs or run.jobs.live_count) and not run.record.said
    return briefs if only_waits_for_helpers else [Piece(run.record.title, run.record.said), *briefs]


def _unstarted_briefs(run: Run) -> list[str]:
    briefs = []
    for arguments in run.jobs.unstarted:
        with suppress(msgspec.DecodeError, RecursionError):  # it will be refused, not run
            briefs.append(msgspec.json.decode(arguments, type=_Brief).brief)
    return briefs


def _estimate(runs: Sequence[Run], step_cost: Callable[[Run], Cost]) -> tuple[Cost, bool]:
    """Each unfinished helper at what its finished siblings cost; else one more step of each run.

    Also says whether any siblings were gone by.
    """
    spent: dict[Run, Cost] = {}  # by each run with its descendants
    for run in reversed(runs):
        spent[run] = _sum([run.payer.spent, *(spent[helper] for helper in run.jobs.workers)])
    is_by_siblings = False
    costs: list[Cost] = []
    to_visit = [runs[0]]
    while to_visit:
        run = to_visit.pop()
        unstarted = len(_unstarted_briefs(run))
        live = [helper for helper in run.jobs.workers if not helper.has_ended]
        finished = [spent[helper] for helper in run.jobs.workers if _has_answered(helper)]
        costs.append(step_cost(run))
        if not (finished and (live or unstarted)):
            costs += [step_cost(run)] * unstarted
            to_visit += live
            continue
        is_by_siblings = True
        total = _sum(finished)
        usual = Cost(total.tokens // len(finished), total.nanos // len(finished))
        costs += [usual] * unstarted
        for helper in live:
            rest = Cost(usual.tokens - spent[helper].tokens, usual.nanos - spent[helper].nanos)
            one_round = _sum(map(step_cost, (helper, *helper.live_descendants())))
            costs.append(max(rest, one_round))
    return _sum(costs), is_by_siblings


def _step_cost(run: Run, spender: Spender) -> Cost:
    conversation = run.conversation_in_hand
    if conversation is None:
        return NOTHING
    last = conversation.tail[0]
    last_output = last.usage.output if isinstance(last, Reply) and last.usage else 0
    quoter = spender.quoter(run.model)
    return quoter.quote(conversation.size().likely_tokens, max(REPLY_TOKENS, last_output))


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
