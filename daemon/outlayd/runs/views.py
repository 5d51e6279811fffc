"""A session and its tree as clients see them."""

import msgspec

from outlay_protocol.amounts import usd_string
from outlay_protocol.errors import Refusal
from outlay_protocol.status import AccountStatus, Amounts, Budget, RunStatus, Status
from outlayd import config
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Limit, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.budget.presets import Preset
from outlayd.runs import card
from outlayd.runs.questions import approval_of
from outlayd.runs.records import name_of
from outlayd.runs.run import WORKING, Run
from outlayd.runs.session import Session
from outlayd.runs.tree import Tree


def used(account: Account) -> Amounts:
    """A cost that is partly unknown is unknown."""
    usd = None if account.unpriced_calls else usd_string(account.usd.spent)
    return Amounts(account.tokens.spent, usd)


def _account(account: Account, *more: Limit) -> AccountStatus:
    def amounts(tokens: int | None, nanos: int | None) -> Amounts:
        return Amounts(tokens, None if nanos is None else usd_string(nanos))

    def remaining(limit: Limit) -> int | None:
        return None if limit.value is None else max(0, limit.value - limit.spent - limit.held)

    tokens, usd = account.tokens, account.usd
    limits = {"tokens": tokens, "usd": usd} | {limit.name: limit for limit in more}
    sources: dict[str, str] = {
        "seconds" if name == "time" else name: limit.source for name, limit in limits.items()
    }
    in_force = [limit.source for limit in limits.values() if limit.value is not None]
    return AccountStatus(
        limits=amounts(tokens.value, usd.value),
        used=used(account),
        held=amounts(tokens.held, usd.held),
        estimated=amounts(tokens.estimated, usd.estimated),
        set_aside=amounts(tokens.reserved + tokens.earmarked, usd.reserved),
        remaining=amounts(remaining(tokens), remaining(usd)),
        source=in_force[0] if in_force else tokens.source,
        sources=sources,
    )


def _next_preset(session: Session) -> Preset:
    try:
        setup = config.load(session.host.home.config)
        agent = setup.agents.get(session.record.agent or "", config.AgentConfig())
        return presets.find(session.record.preset or agent.preset or setup.preset, setup)
    except Refusal:  # its first prompt will say what is wrong
        return Preset(session.record.preset or "normal", {})


def budget(session: Session, tree: TreeBudget | None, *, current: bool = True) -> Budget:
    """Once the current tree has ended and another preset is chosen, the limits are that one's."""
    chosen = session.record.preset if current and not session.trees else None
    if tree is None:
        tree = TreeBudget(_next_preset(session).new_account("pause"), session.account, session.pool)
    elif chosen not in (None, tree.account.preset):
        copy = msgspec.convert(msgspec.to_builtins(tree.account), TreeAccount)
        _next_preset(session).apply(copy)
        tree = TreeBudget(copy, session.account, session.pool)
    shape = tree.account
    helpers, own = _account(session.pool), _account(shape, shape.depth, shape.children, shape.time)
    helpers.limits.floor, helpers.limits.ceiling = session.pool.floor, session.pool.ceiling
    for name, limit, spent, scale in (
        ("depth", shape.depth, shape.depth.spent, 1),
        ("children", shape.children, shape.children.spent, 1),
        ("seconds", shape.time, tree.working_ms(session.host.ledger.rules.now_ms()), 1000),
    ):
        value = limit.value
        setattr(own.used, name, spent // scale)
        if value is not None or name == "seconds":
            setattr(own.limits, name, value and value // scale)
            setattr(own.remaining, name, value and max(0, value - spent) // scale)
    return Budget(_account(session.account), helpers, own, shape.preset)


def _run(run: Run) -> RunStatus:
    record, grant = run.record, run.grant
    waiting_for = None if run.ended else run.waiting_for
    working = waiting_for in (None, "start", *WORKING)
    return RunStatus(
        id=run.name,
        parent=run.parent.name if run.parent else None,
        title=record.title,
        model="script" if run.is_script else record.model,
        state=record.ending or ("running" if working else "waiting"),
        waiting_for=None if working else waiting_for,
        detail=record.reason if run.ended else run.detail,
        tokens=record.tokens,
        usd=usd_string(record.nanos) if run.model.price else None,
        grant=grant.tokens.value if grant else None,
        grant_used=grant.tokens.spent if grant else None,
        context_used=record.context_tokens,
        context_limit=run.model.context_tokens,
    )


def status(session: Session, tree: Tree | None) -> Status:
    current = tree is None or tree.record.id == session.record.last_tree
    result = Status(
        session=session.name,
        run=None,
        state="done",
        answer=None,
        partial=None,
        scaled_down=False,
        notes=[],
        error=None,
        error_code=None,
        budget=budget(session, tree.budget if tree else None, current=current),
        pause=None,
        last_pause=None,
        approvals=[],
        runs=[],
        directory=session.record.directory,
        access="read-only",
        sandboxed=False,
        seq=session.feed.stored,
    )
    if tree is None:
        return result
    record, root = tree.record, tree.root
    result.run, result.state = root.name, tree.state
    result.access, result.sandboxed = record.access, record.sandboxed
    result.scaled_down, result.notes = record.scaled_down, list(record.notes)
    result.last_pause = name_of("pause", record.last_pause) if record.last_pause else None
    result.runs = [_run(run) for run in tree.runs.values()]
    if result.state == "done":
        result.answer = root.record.answer
    elif result.state != "running":
        result.partial = root.findings() or None
    if result.state == "failed":
        result.error, result.error_code = root.record.reason, record.error_code
    if tree in session.trees:
        head = session.trees[0]
        result.queued = [_run(one.root) for one in session.trees[1:] if not one.root.ended]
        for question in head.questions.shown.values():
            if question.asks:
                result.approvals.append(approval_of(question))
            elif head.budget.parked:
                result.pause = card.draw(head, question)
        if trouble := session.host.store.writer.trouble:
            result.notes.append(f"Waiting, and sending nothing: {trouble}")
    return result
