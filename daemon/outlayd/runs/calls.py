"""The one way to a model: hold, commit, send, settle. Each attempt has a hold of its own."""

import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import trio

from outlay_protocol import events
from outlay_protocol.amounts import show
from outlayd import clock
from outlayd.budget.members import OUTPUT_TOKENS_MIN
from outlayd.budget.requests import Call, Close, Cut, Hold
from outlayd.providers.messages import Failure, Reply
from outlayd.runs import inbox
from outlayd.runs.retries import Retries
from outlayd.runs.run import Run

Cause = Literal["turn", "closing", "compaction", "handoff"]


class Step(NamedTuple):
    """`prepare` puts the conversation in its final form, once the call is admitted."""

    cause: Cause
    input_tokens: int
    output_tokens: int
    prepare: Callable[[], None]
    output_min: int = OUTPUT_TOKENS_MIN


class Answered(NamedTuple):
    reply: Reply
    output_cap: int


class Outdated(NamedTuple):
    """The conversation changed instead, as when a message came while the call waited."""


Result = Answered | Failure | Close | Cut | Outdated


async def call_model(run: Run, step: Step) -> Result:
    retries = Retries(run.tree)
    while True:
        result = await _attempt(run, step, retry=retries.failed > 0)
        if result is None:
            await _wait_for_key(run)
            continue
        if not isinstance(result, Failure) or result.kind != "transient":
            return result
        retry = retries.after(result)
        if isinstance(retry, Failure):
            return retry
        at = clock.now() + retry.delay_s
        run.tree.emit(
            events.Retrying(run.name, result.message, retries.failed, retry.most, round(at))
        )
        when = time.strftime("%H:%M:%S", time.localtime(at))
        detail = f"try {retries.failed + 1} of {retry.most} at {when}: {result.message}"
        with run.waiting("retry", detail):
            await trio.sleep(retry.delay_s)


async def _attempt(run: Run, step: Step, *, retry: bool) -> Result | None:
    """None if there is no key to send it with."""
    host, tree, talk, model = run.host, run.tree, run.talk, run.model
    call = Call(
        run.budget,
        talk.quoter.quote,
        step.input_tokens,
        step.output_tokens,
        output_min=step.output_min,
        closing=step.cause == "closing",
        opening=not run.parent and not talk.has_reply,
    )
    hold = await run.ask(call)
    if not isinstance(hold, Hold):
        assert isinstance(hold, Close | Cut)
        return hold
    if run.record.mail and step.cause == "turn" and not retry:
        host.ledger.release(hold)
        return Outdated()
    # The key is looked for only now, so that a parked step finds its pause again without one.
    credentials = tree.credentials.get(model.name)
    if credentials is None:
        host.ledger.release(hold)
        return None
    cause = "retry" if retry else step.cause
    speaks = not run.parent and step.cause in ("turn", "closing")
    feed, ids = tree.session.feed, (tree.record.id, next(tree.call_ids), run.record.id)
    with host.ledger.book(hold, model, ids, cause, run.spent) as booking:
        step.prepare()
        await host.store.commit()
        await trio.lowlevel.checkpoint_if_cancelled()
        if speaks:
            feed.start_speech(run.name)
        booking.sending()
        try:
            with run.waiting("model"):
                result = await host.transport.send(
                    model,
                    credentials,
                    talk.body(hold.output_tokens, tools_off=step.cause != "turn"),
                    feed.speak if speaks else _ignore,
                )
        finally:
            if speaks:
                feed.end_speech()
        booking.usage = result.usage
        run.record.failure = result.message if isinstance(result, Failure) else None
        if result.usage and result.usage.tokens:
            talk.quoter.learn(result.usage, step.input_tokens, hold.output_tokens)
    if booking.charged.tokens > hold.cost.tokens or booking.charged.nanos > hold.cost.nanos:
        billed, held = (show(cost.tokens, "tokens") for cost in (booking.charged, hold.cost))
        tree.note(
            f"{model.name} billed {billed} tokens for a call that was held at {held}. "
            "The meter has the true figure, and later holds are wider."
        )
    if isinstance(result, Failure):
        if result.usage is None:
            tree.note("Failed calls were charged their holds, as estimated. ", result.message)
        return result
    if result.usage is None:
        tree.note(f"{model.name} reports no usage, so each call is charged its hold, as estimated.")
    return Answered(result, hold.output_tokens)


def _ignore(text: str) -> None:
    pass


async def _wait_for_key(run: Run) -> None:
    """After a restart, until a client offers the same key."""
    tree, model = run.tree, run.model
    detail = f"{tree.what_is_missing(model)}: run `outlay wait {tree.session.name}` with it set"
    if not tree.lacks_key:
        tree.lacks_key = run
        run.host.notifier.tell(inbox.of_key(run), tree.record.environment)
    with run.waiting("key", detail):
        while model.name not in tree.credentials:
            await tree.session.waiters.park()
    tree.lacks_key = None
