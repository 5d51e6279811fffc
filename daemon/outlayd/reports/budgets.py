"""A session's accounts as clients see them."""

import msgspec

from outlay_protocol.amounts import usd_string
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlay_protocol.status import AccountStatus, Amounts, Budget
from outlayd import config
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Limit, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.budget.presets import Preset
from outlayd.sessions.plans import first_choice
from outlayd.sessions.session import Session


def used(account: Account) -> Amounts:
    """A cost that is partly unknown is unknown."""
    usd = None if account.unpriced_calls else usd_string(account.usd.spent)
    return Amounts(account.tokens.spent, usd)


def of_tree(tree: TreeBudget, now_ms: int) -> Budget:
    account = tree.account
    helpers = _account(tree.pool)
    helpers.limits.floor = tree.pool.floor
    helpers.limits.ceiling = tree.pool.ceiling
    own = _account(account, account.depth, account.children, account.time)
    for name, limit, spent, scale in (
        ("depth", account.depth, account.depth.spent, 1),
        ("children", account.children, account.children.spent, 1),
        ("seconds", account.time, tree.working_ms(now_ms), 1000),
    ):
        value = limit.value
        setattr(own.used, name, spent // scale)
        if value is not None or name == "seconds":
            setattr(own.limits, name, value and value // scale)
            setattr(own.remaining, name, value and max(0, value - spent) // scale)
    return Budget(_account(tree.session), helpers, own, account.preset)


def between_prompts(session: Session, last: TreeAccount | None, home: Home) -> TreeBudget:
    """The last prompt's accounts. With none, or under another preset, the next prompt's limits."""
    if last is None:
        last = _next_preset(session, home).new_account("pause")
    elif session.record.preset not in (None, last.preset):
        last = msgspec.convert(msgspec.to_builtins(last), TreeAccount)  # a copy, for show
        _next_preset(session, home).apply(last)
    return TreeBudget(last, session.account, session.pool)


def _next_preset(session: Session, home: Home) -> Preset:
    try:
        current = config.load(home.config)
        agent = current.agents.get(session.record.agent or "")
        return presets.find(
            first_choice("preset", (session.record, agent)) or current.preset, current
        )
    except Refusal:  # its first prompt will say what is wrong
        return Preset(session.record.preset or "normal", {})


def _account(account: Account, *more: Limit) -> AccountStatus:
    def amounts(tokens: int | None, nanos: int | None) -> Amounts:
        return Amounts(tokens, None if nanos is None else usd_string(nanos))

    def remaining(limit: Limit) -> int | None:
        return None if limit.value is None else max(0, limit.value - limit.spent - limit.held)

    tokens = account.tokens
    usd = account.usd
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
