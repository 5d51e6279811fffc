"""The agent loop. A run's next step is a function of what is stored, so this also resumes one."""

from functools import partial

import structlog
import trio

from outlay_protocol import events
from outlayd.agent import answers, compaction, figures, wording
from outlayd.agent.agent import Agent, Equipment, conversation_id
from outlayd.agent.calls import Result, call_model
from outlayd.agent.records import AskingInFull, Closing, CutShort, Done, Failed, Stopped
from outlayd.agent.run import Run
from outlayd.agent.tools.replies import answer_tool_calls
from outlayd.agent.tree import Tree
from outlayd.budget.members import CLOSING_NOTE_TOKENS, CLOSING_OUTPUT_TOKENS, OUTPUT_TOKENS_MIN
from outlayd.budget.requests import MakeClosingCall, NoMoreCalls
from outlayd.conversation import trimming
from outlayd.conversation.conversation import Conversation
from outlayd.conversation.entries import Finished, Note
from outlayd.metering import limits
from outlayd.metering.spender import Paid
from outlayd.providers.messages import Failure, Reply, ToolResult, UserMessage
from outlayd.providers.requests import Size

REPEATS_WARNED = 3
REPEATS_MAX = 7


async def drive(tree: Tree, equipment: Equipment, run: Run, conversation: Conversation) -> None:
    """Take a run to its end, with its helpers working beside it."""

    async def drive_helper(helper: Run, its_conversation: Conversation) -> None:
        with helper.scope:
            await drive(tree, equipment, helper, its_conversation)

    async def resume_helper(helper: Run) -> None:
        stored = equipment.conversations.restore(conversation_id(tree, helper), helper.model)
        await drive_helper(helper, stored)

    with run.holding(conversation):
        async with trio.open_nursery() as nursery:
            run.jobs.resume(resume_helper, nursery)
            await _loop(Agent(tree, run, conversation, equipment, nursery, drive_helper))
            nursery.cancel_scope.cancel()


async def _loop(agent: Agent) -> None:
    run = agent.run
    try:
        while not run.has_ended:
            if agent.conversation.unanswered:
                await answer_tool_calls(agent)
            elif isinstance(run.phase, Closing):
                await _make_closing_call(agent, run.phase.reason)
            elif run.parent and agent.conversation.repeats >= REPEATS_MAX:
                reason = "it kept repeating a call that gave the same result"
                agent.tree.end(run, Failed(run.findings(), reason, "repeating"))
            elif compaction.is_due(agent):
                await _compact(agent)
            else:
                await _take_turn(agent)
    except Exception as error:  # noqa: BLE001 - the top of a task
        structlog.get_logger().exception("run failed", run=run.name)
        _fail(agent, "internal", f"internal error ({error!r}); see {agent.equipment.log}")


async def _take_turn(agent: Agent) -> None:
    run = agent.run
    conversation = agent.conversation
    _read_mail(agent)
    full_output = run.model.max_output_tokens

    def add_note() -> None:
        conversation.add(Note(_note_on_limits(agent)))

    size = _size_of_turn(conversation)
    result = await call_model(agent, "turn", size, add_note, full_output, _least_output(agent))
    if not isinstance(result, Paid):
        _handle_no_reply(agent, result)
    elif result.response.stop == "length" and result.output_cap < full_output:
        _handle_reply_cut_by_budget(run, result.response)
    else:
        _handle_reply(agent, result.response)


def _handle_reply_cut_by_budget(run: Run, reply: Reply) -> None:
    if not run.has_ended:
        run.ask_in_full()
        if reply.text:
            run.remember_words(reply.text)


def _read_mail(agent: Agent) -> None:
    for message in agent.run.take_mail():
        agent.conversation.add(UserMessage(wording.MESSAGE.format(text=message)))


def _note_on_limits(agent: Agent) -> str:
    if isinstance(agent.conversation.tail[-1], UserMessage):
        return figures.after_brief(agent)
    return figures.after_results(agent, repeating=agent.conversation.repeats >= REPEATS_WARNED)


def _size_of_turn(conversation: Conversation) -> Size:
    """The note on limits is written only once the call is admitted, so room is left for it."""
    if isinstance(conversation.tail[-1], UserMessage):
        return conversation.size(spare_bytes=wording.BRIEF_NOTE_BYTES_MAX)
    return conversation.size(spare_bytes=wording.RESULTS_NOTE_BYTES_MAX)


def _least_output(agent: Agent) -> int:
    run = agent.run
    if isinstance(run.phase, AskingInFull):
        return run.model.max_output_tokens
    if agent.tree.spender.budget.account.is_finishing and not run.parent:
        return CLOSING_OUTPUT_TOKENS  # with less, the closing call is the better answer
    return OUTPUT_TOKENS_MIN


def _handle_reply(agent: Agent, reply: Reply) -> None:
    run = agent.run
    _keep_reply(agent, reply)
    if isinstance(run.phase, AskingInFull):
        run.work()
    if reply.stop == "refused":
        _fail(agent, "provider", f"{reply.model} refused to answer")
    elif reply.stop == "length" and reply.tool_calls:
        not_run = wording.CUT_CALL.format(tokens=run.model.max_output_tokens)
        for index, call in enumerate(reply.tool_calls):
            agent.conversation.add(Finished(index, ToolResult(call.id, not_run, is_error=True)))
    elif not reply.tool_calls and not run.record.mail:
        answers.accept(agent, reply)


def _keep_reply(agent: Agent, reply: Reply) -> None:
    run = agent.run
    agent.conversation.add(reply)
    run.remember_size(agent.conversation.size().likely_tokens)
    if reply.text.strip():
        run.remember_words(reply.text)
        if not run.parent:
            agent.tree.feed.emit(events.Replied(run.name, reply.text))


def _handle_no_reply(agent: Agent, result: Result) -> None:
    tree = agent.tree
    if agent.run.has_ended:
        return
    match result:
        case MakeClosingCall(met) | NoMoreCalls(met):
            reason = f"{limits.named(met, tree.spender.budget) or 'the budget'} ran out"
            if isinstance(result, MakeClosingCall) and tree.record.kind != "handoff":
                agent.run.close(reason)
            else:
                _end_with_findings(agent, reason)
        case Failure("overflow", message):
            if not compaction.recover_from_overflow(agent):
                _fail(agent, "provider", message)
        case Failure(_, message):
            _fail(agent, "provider", message)


async def _compact(agent: Agent) -> None:
    result = await compaction.compact(agent)
    if not isinstance(result, Paid):
        _handle_no_reply(agent, result)
    elif agent.tree.record.kind == "handoff":
        agent.tree.end(agent.run, Done(result.response.text))


async def _make_closing_call(agent: Agent, reason: str) -> None:
    """It is cut to what the reserve and whatever is free can pay for."""
    run = agent.run
    conversation = agent.conversation
    spender = agent.tree.spender
    full_output = min(CLOSING_OUTPUT_TOKENS, run.model.max_output_tokens)

    def fits(size: Size, output_tokens: int = full_output) -> bool:
        is_in_context = size.likely_tokens + output_tokens <= run.model.context_max
        return is_in_context and spender.can_close_with(run.payer, run.model, size, output_tokens)

    _read_mail(agent)
    revision = trimming.fit(conversation, wording.CLOSE, wording.LAST_RESULTS, fits)
    size = conversation.size(revision)
    if fits(size, OUTPUT_TOKENS_MIN):
        spender.size_reserve(run.payer, run.model, size)
        revise = partial(conversation.revise, revision)
        result = await call_model(agent, "closing", size, revise, full_output)
        if isinstance(result, Paid) and result.response.text.strip():
            _keep_reply(agent, Reply(result.response.model, result.response.text))
            agent.tree.end(run, CutShort(result.response.text, reason, ran_out=True))
            return
    _end_with_findings(agent, reason)


def _end_with_findings(agent: Agent, reason: str) -> None:
    """A limit has run out, and no closing call can be made."""
    tree = agent.tree
    run = agent.run
    findings = run.findings()
    if run.parent:
        tree.end(run, Stopped(findings, reason, ran_out=True))
        return
    failure = tree.spender.last_failure(run.payer)
    if failure and not findings:
        tree.fail(run, "provider", f"{failure} (and {reason})")
        return
    if tree.spender.budget.account.tokens.spent:
        tree.notes.add(
            "No closing call could be made, so the answer is the findings as they stood."
        )
    else:
        tree.notes.add(f"Nothing was sent: one model call needs about {_least_cost(agent)} free.")
    tree.end(run, CutShort(findings or wording.NO_FINDINGS, reason, ran_out=True))


def _least_cost(agent: Agent) -> str:
    """Of a first call, with what is kept for the closing one."""
    model = agent.run.model
    quoter = agent.tree.spender.quoter(model)
    input_tokens = quoter.input_tokens(_size_of_turn(agent.conversation)) + CLOSING_NOTE_TOKENS
    cost = quoter.quote(input_tokens, 2 * CLOSING_OUTPUT_TOKENS)
    return limits.cost_text(cost, priced=model.price is not None)


def _fail(agent: Agent, code: str, message: str) -> None:
    agent.tree.fail(agent.run, code, message)
    if agent.run.parent:
        agent.tree.notes.add(f"A helper failed: {message}")
