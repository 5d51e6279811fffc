"""Where the money went: every call on a session's account, by run and by cause."""

from collections import Counter, defaultdict

from outlay_protocol.amounts import usd_string
from outlay_protocol.status import Receipt, RunReceipt, Spend
from outlayd.runs.records import RunRecord, SessionRecord, TreeRecord, name_of
from outlayd.runs.session import Session
from outlayd.store.store import CallRow

Tally = Counter[str]

_COUNTS = ("tokens", "uncached_input", "cache_read", "cache_write", "output")


def _tally(call: CallRow) -> Tally:
    tally = Counter({field: getattr(call, field) for field in (*_COUNTS, "nanos")})
    tally.update(calls=1, unpriced=bool(call.tokens and not call.priced))
    if call.state == "estimated":
        tally.update(estimated_tokens=call.tokens, estimated_nanos=call.nanos)
    return tally


def _spend(tally: Tally) -> Spend:
    return Spend(
        usd=None if tally["unpriced"] else usd_string(tally["nanos"]),
        estimated_usd=usd_string(tally["estimated_nanos"]),
        **{field: tally[field] for field in (*_COUNTS, "calls", "estimated_tokens")},
    )


def _spends(causes: dict[str, Tally]) -> dict[str, Spend]:
    return {cause: _spend(tally) for cause, tally in causes.items()}


def receipt(session: Session) -> Receipt:
    """As of the last commit."""
    store = session.host.store
    chain = store.owned_by("sessions", session.record.account, SessionRecord)
    trees = [tree for one in chain for tree in store.owned_by("trees", one.id, TreeRecord)]
    causes: dict[str, Tally] = defaultdict(Counter)
    totals: dict[int | None, Tally] = defaultdict(Counter)  # None is above every root
    rows: list[RunReceipt] = []
    for tree in trees:
        by_run: dict[int, dict[str, Tally]] = defaultdict(lambda: defaultdict(Counter))
        for call in store.calls(tree.id):
            if call.state != "open":
                by_run[call.run][call.cause].update(tally := _tally(call))
                causes[call.cause].update(tally)
        backwards = []
        for run in reversed(store.owned_by("runs", tree.id, RunRecord)):
            own: Tally = sum(by_run[run.id].values(), Counter())
            totals[run.id].update(own)
            totals[run.parent].update(totals[run.id])
            backwards.append(
                RunReceipt(
                    id=name_of("run", run.id),
                    parent=name_of("run", run.parent) if run.parent else None,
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
        raises=[one for tree in trees for one in tree.raises],
        files_changed=sorted({path for tree in trees for path in tree.files_changed}),
    )
