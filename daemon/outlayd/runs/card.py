"""The pause card: what ran out, what is done, what remains, and what going on should cost."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from outlay_protocol.amounts import usd_string
from outlay_protocol.status import Amounts, Pause
from outlayd.budget.accounts import NOTHING, Cost
from outlayd.budget.requests import Spawn
from outlayd.providers.messages import Reply
from outlayd.runs import limits
from outlayd.runs.records import QuestionRecord, name_of
from outlayd.runs.run import Run
from outlayd.runs.text import one_line

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree

LINES_MAX = 6
LINE_CHARS_MAX = 160
REPLY_TOKENS = 500  # a usual reply, for an estimate


def draw(tree: "Tree", pause: QuestionRecord) -> Pause:
    rules, blocking = tree.host.ledger.rules, tree.pauses.blocking
    resume = f"outlay resume {tree.session.name}"
    estimate, estimate_text = _estimate(tree)
    return Pause(
        id=name_of("pause", pause.id),
        exhausted=list(dict.fromkeys(limit.name for limit in blocking)),
        limits=[limits.status(limit, tree.budget, rules.now_ms()) for limit in blocking],
        done=_lines([(run.record.title, run.record.answer) for run in _finished(tree)]),
        remains=_lines(_remains(tree)),
        estimate=estimate,
        estimate_text=estimate_text,
        raises=limits.raises(rules.raises(tree.budget, {}), tree.budget),
        commands={choice: f"{resume} --{choice}" for choice in ("continue", "finish", "stop")},
        expires_at=tree.questions.expires_at(pause),
    )


def _lines(items: list[tuple[str, str | None]]) -> list[str]:
    shown = items if len(items) <= LINES_MAX else items[: LINES_MAX - 1]
    lines = [
        one_line(f"{one_line(title, 50)}: {words}" if words else title, LINE_CHARS_MAX)
        for title, words in shown
    ]
    return lines if shown is items else [*lines, f"and {len(items) - len(shown)} more"]


def _finished(tree: "Tree") -> list[Run]:
    return [run for run in tree.runs.values() if run.record.ending == "done"]


def _remains(tree: "Tree") -> list[tuple[str, str | None]]:
    remains: list[tuple[str, str | None]] = []
    for run in tree.live.values():
        pending = _pending_briefs(run)
        if run.record.said or not (pending or run.live_children):
            remains.append((run.record.title, run.record.said))
        remains += [(brief, None) for brief in pending]
    return remains


class _Brief(msgspec.Struct):
    brief: str


def _pending_briefs(run: Run) -> list[str]:
    briefs = []
    for arguments in run.unstarted if isinstance(run.request, Spawn) else ():
        with suppress(msgspec.DecodeError, RecursionError):  # it will be refused, not run
            briefs.append(msgspec.json.decode(arguments, type=_Brief).brief)
    return briefs


def _estimate(tree: "Tree") -> tuple[Amounts, str]:
    """Each unfinished helper at what its finished siblings cost; else one more step of each run."""
    tokens: Counter[Run | None] = Counter()
    nanos: Counter[Run | None] = Counter()
    for run in reversed(tree.runs.values()):
        for totals, own in ((tokens, run.record.tokens), (nanos, run.record.nanos)):
            totals[run] += own
            totals[run.parent] += totals[run]
    from_siblings = False
    costs: list[Cost] = []
    runs = [tree.root]
    while runs:
        run = runs.pop()
        children, pending = run.children.values(), len(_pending_briefs(run))
        live = [child for child in children if not child.ended]
        whole = [c for c in children if c.record.ending == "done"]
        step = _step_cost(run)
        costs.append(step)
        if whole and (live or pending):
            from_siblings = True
            usual = Cost(
                *(sum(totals[c] for c in whole) // len(whole) for totals in (tokens, nanos))
            )
            costs += [usual] * pending
            for child in live:
                rest = Cost(usual.tokens - tokens[child], usual.nanos - nanos[child])
                costs.append(max(rest, _sum(map(_step_cost, (child, *child.descendants())))))
        else:
            costs += [step] * pending
            runs += live
    total = _sum(costs)
    priced = all(model.price for model in tree.record.models.values())
    text = limits.cost_text(total, priced=priced)
    basis = "to finish, going by finished helpers" if from_siblings else "for one more round"
    return Amounts(total.tokens, usd_string(total.nanos) if priced else None), (
        f"about {text} {basis}"
    )


def _step_cost(run: Run) -> Cost:
    talk = run.conversation
    if talk is None or run.is_script:
        return NOTHING
    last = talk.tail[0].usage if isinstance(talk.tail[0], Reply) else None
    return talk.quoter.quote(talk.size().estimate, max(REPLY_TOKENS, last.output if last else 0))


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
