"""Where the money went: every call on a session's account, by run and by cause."""

from collections import defaultdict
from functools import reduce

from outlay_protocol.amounts import usd_string
from outlay_protocol.status import Receipt, RunReceipt, Spend
from outlayd.agent.records import RunRecord, TreeRecord
from outlayd.ids import name_of
from outlayd.metering.records import stored_spender
from outlayd.sessions.session import Session, SessionRecord
from outlayd.store.store import Store, Tally


def _spend(tally: Tally) -> Spend:
    return Spend(
        calls=tally.calls,
        tokens=tally.tokens,
        usd=None if tally.unpriced else usd_string(tally.nanos),
        uncached_input=tally.uncached_input,
        cache_read=tally.cache_read,
        cache_write=tally.cache_write,
        output=tally.output,
        estimated_tokens=tally.estimated_tokens,
        estimated_usd=usd_string(tally.estimated_nanos),
    )


def _spends(causes: dict[str, Tally]) -> dict[str, Spend]:
    return {cause: _spend(tally) for cause, tally in causes.items()}


def receipt(store: Store, session: Session) -> Receipt:
    """As of the last commit."""
    chain = store.owned_by("sessions", session.record.account, SessionRecord)
    trees = [tree for one in chain for tree in store.owned_by("trees", one.id, TreeRecord)]
    causes: dict[str, Tally] = defaultdict(Tally)
    totals: dict[int | None, Tally] = defaultdict(Tally)  # None is above every root
    rows: list[RunReceipt] = []
    for tree in trees:
        by_run: dict[int, dict[str, Tally]] = defaultdict(dict)
        for run_id, cause, tally in store.tallies(tree.id):
            by_run[run_id][cause] = tally
            causes[cause] = causes[cause].plus(tally)
        backwards = []
        for run in reversed(store.owned_by("runs", tree.id, RunRecord)):
            own = reduce(Tally.plus, by_run[run.id].values(), Tally())
            totals[run.id] = totals[run.id].plus(own)
            parent = run.parent.run if run.parent else None
            totals[parent] = totals[parent].plus(totals[run.id])
            backwards.append(
                RunReceipt(
                    id=name_of("run", run.id),
                    parent=name_of("run", parent) if parent else None,
                    session=name_of("session", tree.session),
                    title=run.title,
                    model=run.model,
                    causes=_spends(by_run[run.id]),
                    own=_spend(own),
                    total=_spend(totals[run.id]),
                )
            )
        rows += reversed(backwards)
    total = _spend(totals[None])
    input_tokens = total.uncached_input + total.cache_read + total.cache_write
    return Receipt(
        session=session.name,
        total=total,
        causes=_spends(causes),
        cache_hit_percent=100 * total.cache_read // input_tokens if input_tokens else None,
        runs=rows,
        raises=[one for tree in trees for one in stored_spender(store, tree.id).raises],
        files_changed=sorted({path for tree in trees for path in tree.files_changed}),
    )
