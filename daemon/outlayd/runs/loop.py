"""The agent loop. A run's next step is a function of what is stored, so this also resumes one."""

from functools import partial

import structlog

from outlay_protocol import events
from outlayd.budget.members import CLOSING_NOTE_TOKENS, CLOSING_OUTPUT_TOKENS, OUTPUT_TOKENS_MIN
from outlayd.budget.requests import Close, Cut
from outlayd.providers.messages import Failure, Reply, ToolResult, UserMessage
from outlayd.runs import answers, compaction, figures, limits, trimming, wording
from outlayd.runs.calls import Answered, Step, call_model
from outlayd.runs.conversation import Size
from outlayd.runs.entries import Finished, Note
from outlayd.runs.run import Run
from outlayd.runs.tool_calls import answer_tool_calls

REPEATS_WARNED = 3
REPEATS_MAX = 7


async def drive(run: Run) -> None:
    tree = run.tree
    try:
        while not run.ended:
            if run.talk.unanswered:
                await answer_tool_calls(run, drive_helper)
            elif run.record.closing:
                await _close(run, run.record.closing)
            elif run.parent and run.talk.repeats >= REPEATS_MAX:
                tree.end(run, "failed", "it kept repeating a call that gave the same result")
            else:
                await _take_turn(run)
    except Exception as error:  # noqa: BLE001 - the top of a task
        structlog.get_logger().exception("run failed", run=run.name)
        _fail(run, "internal", f"internal error ({error!r}); see {run.host.home.log}")


async def drive_helper(run: Run) -> None:
    with run.scope:
        if run.conversation is None and not run.ended:
            run.open_conversation().load()
        await drive(run)
    run.conversation = None


async def _take_turn(run: Run) -> None:
    record = run.record
    summarising = compaction.is_due(run)
    if not summarising:
        _read_mail(run)
    result = await (compaction.compact(run) if summarising else call_model(run, _turn(run)))
    match result:
        case Answered(reply) if summarising:
            if run.tree.record.handoff:
                run.tree.end(run, "done", answer=reply.text)
        case Answered(reply, cap) if reply.stop == "length" and cap < run.model.max_output_tokens:
            # The budget cut it off, so it is asked again when its full cap fits.
            record.needs_full_output, record.said = True, reply.text or record.said
        case Answered(reply):
            _hear(run, reply)
        case Close(met) if not run.tree.record.handoff:
            record.closing = f"{limits.named(met, run.budget.tree)} ran out"
            run.save()
        case Close(met) | Cut(met):
            _end_with_findings(run, f"{limits.named(met, run.budget.tree) or 'the budget'} ran out")
        case Failure(kind, message) if kind != "overflow" or not compaction.meet_overflow(run):
            _fail(run, "provider", message)


def _read_mail(run: Run) -> None:
    while run.record.mail:
        run.talk.add(UserMessage(wording.MESSAGE.format(text=run.record.mail.pop(0))))
        run.save()


def _turn(run: Run) -> Step:
    talk, output = run.talk, run.model.max_output_tokens
    if isinstance(talk.tail[-1], UserMessage):
        note, note_bytes = partial(figures.after_brief, run), wording.BRIEF_NOTE_BYTES_MAX
    else:
        note = partial(figures.after_results, run, repeating=talk.repeats >= REPEATS_WARNED)
        note_bytes = wording.RESULTS_NOTE_BYTES_MAX
    least = OUTPUT_TOKENS_MIN
    if run.record.needs_full_output:
        least = output
    elif run.budget.tree.account.finishing and not run.parent:
        least = CLOSING_OUTPUT_TOKENS  # with less, the closing call is the better answer
    return Step(
        "turn", talk.size().bound + note_bytes, output, lambda: talk.add(Note(note())), least
    )


def _hear(run: Run, reply: Reply) -> None:
    _keep(run, reply)
    if reply.stop == "refused":
        _fail(run, "provider", f"{reply.model} refused to answer")
    elif reply.stop == "length" and reply.tool_calls:
        cut = wording.CUT_CALL.format(tokens=run.model.max_output_tokens)
        for index, call in enumerate(reply.tool_calls):
            run.talk.add(Finished(index, ToolResult(call.id, cut, is_error=True)))
    elif not reply.tool_calls and not run.record.mail:
        answers.accept(run, reply)


def _keep(run: Run, reply: Reply) -> None:
    run.talk.add(reply)
    run.record.needs_full_output = False
    run.record.context_tokens = run.talk.size().estimate
    if reply.text.strip():
        run.record.said = reply.text
        if not run.parent:
            run.tree.emit(events.Replied(run.name, reply.text))


async def _close(run: Run, why: str) -> None:
    """The closing call, cut to what the reserve and whatever is free can pay for."""
    talk, model, run.record.ran_out = run.talk, run.model, True
    full = min(CLOSING_OUTPUT_TOKENS, model.max_output_tokens)

    def fits(size: Size, output: int = full) -> bool:
        in_context = size.estimate + output <= model.context_max
        return in_context and run.budget.can_close_with(talk.quoter.quote(size.bound, output))

    _read_mail(run)
    revision = trimming.fit(talk, wording.CLOSE, fits)
    size = talk.size(revision)
    if fits(size, OUTPUT_TOKENS_MIN):
        run.host.ledger.expect(run.budget, talk.quoter.quote, size.bound)
        step = Step("closing", size.bound, full, partial(talk.revise, revision))
        result = await call_model(run, step)
        if isinstance(result, Answered) and result.reply.text.strip():
            _keep(run, Reply(result.reply.model, result.reply.text))
            run.tree.end(run, "done", why, result.reply.text)
            return
    _end_with_findings(run, why)


def _end_with_findings(run: Run, why: str) -> None:
    run.record.ran_out = True
    if run.parent:
        run.tree.end(run, "stopped", why)
        return
    if run.record.failure and not run.findings():
        _fail(run, "provider", f"{run.record.failure} (and {why})")
        return
    if run.budget.tree.account.tokens.spent:
        run.tree.note("No closing call could be made, so the answer is the findings as they stood.")
    else:
        step, quote = _turn(run), run.talk.quoter.quote
        needed = quote(step.input_tokens + CLOSING_NOTE_TOKENS, 2 * CLOSING_OUTPUT_TOKENS)
        cost = limits.cost_text(needed, priced=run.model.price is not None)
        run.tree.note(f"Nothing was sent: one model call needs about {cost} free.")
    run.tree.end(run, "done", why, run.findings() or wording.NO_FINDINGS)


def _fail(run: Run, code: str, message: str) -> None:
    if run.parent:
        run.tree.stop(run, "failed", message)
        run.tree.note(f"A helper failed: {message}")
    else:
        run.tree.fail(code, message)
