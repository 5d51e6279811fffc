"""Answering a reply's tool calls.

Calls start in the reply's order. Helpers run beside everything after them, reads beside the reads
next to them, and a write, a command or a script alone. Each result is stored as it comes, so after
a restart only what had none is looked at again.
"""

from collections import deque
from itertools import groupby

import trio

from outlayd.agent import wording
from outlayd.agent.agent import Agent
from outlayd.agent.run import Run
from outlayd.agent.toolbox import Toolbox
from outlayd.agent.tools import delegation, scripting
from outlayd.agent.tools.call import Later
from outlayd.agent.tools.dispatcher import dispatch, summary
from outlayd.conversation.conversation import Conversation
from outlayd.conversation.entries import Finished
from outlayd.metering import waits
from outlayd.metering.waits import NO_WAIT, Wait
from outlayd.providers.messages import ToolCall, ToolResult
from outlayd.tools.base import Output

Calls = list[tuple[int, ToolCall]]  # each with its index in the reply


def _without_results(conversation: Conversation) -> Calls:
    calls = conversation.unanswered.tool_calls if conversation.unanswered else ()
    return [(index, call) for index, call in enumerate(calls) if index not in conversation.finished]


async def answer_tool_calls(agent: Agent) -> None:
    run = agent.run
    toolbox = agent.equipment.toolbox
    calls = _without_results(agent.conversation)
    if all(toolbox.effect_of(call.name) == "read" for _, call in calls):
        await _read_together(agent, calls)
        return
    if not agent.is_script:
        # Findings may now come in, and the reserve must cover this reply before helpers spend.
        agent.tree.spender.size_reserve(run.payer, run.model, agent.conversation.size())
    # Once every call has started, the run only waits for its helpers.
    for_helpers = Wait(waits.HELPERS, is_over=lambda: not run.jobs.live_count)
    with run.payer.waiting(for_helpers):
        async with trio.open_nursery() as results_to_come:
            with run.payer.waiting(NO_WAIT):
                await _start_in_order(agent, calls, results_to_come)


async def _start_in_order(agent: Agent, calls: Calls, results_to_come: trio.Nursery) -> None:
    conversation = agent.conversation
    effect_of = agent.equipment.toolbox.effect_of
    unstarted = deque(call.arguments for _, call in calls if effect_of(call.name) == "helper")

    async def finish_later(index: int, call: ToolCall, later: Later) -> None:
        _finish(conversation, index, call, await later.output())

    for are_reads, group in groupby(calls, lambda pair: effect_of(pair[1].name) == "read"):
        if are_reads:
            await _read_together(agent, list(group))
            continue
        for index, call in group:
            result = await dispatch(agent, (index,), call, conversation.seen, unstarted)
            if effect_of(call.name) == "helper":
                unstarted.popleft()
            if isinstance(result, Later):
                results_to_come.start_soon(finish_later, index, call, result)
                continue
            if agent.is_script:
                scripting.end_tree(agent, result)
            _finish(conversation, index, call, result)


async def _read_together(agent: Agent, calls: Calls) -> None:
    async def read(index: int, call: ToolCall) -> None:
        output = await dispatch(agent, (index,), call, agent.conversation.seen)
        assert isinstance(output, Output)
        _finish(agent.conversation, index, call, output)

    _, first = calls[0]
    with agent.run.payer.waiting(Wait(waits.TOOL, summary(first, named=True))):
        if len(calls) == 1:
            await read(*calls[0])
            return
        async with trio.open_nursery() as reads:
            for index, call in calls:
                reads.start_soon(read, index, call)


def abandon_tool_calls(run: Run, conversation: Conversation, toolbox: Toolbox) -> None:
    """Give each call of a stopped step a result, so that the conversation can go on."""
    for index, call in _without_results(conversation):
        has_intent = conversation.intent is not None and conversation.intent[0] == index
        if job := run.jobs.started_by((conversation.step, index)):
            text = delegation.words_of(job.worker)
        elif has_intent or toolbox.effect_of(call.name) in ("helper", "script"):
            text = wording.OUTCOME_UNKNOWN
        else:
            text = wording.NOT_RUN
        _finish(conversation, index, call, Output(text, is_error=True))


def _finish(conversation: Conversation, index: int, call: ToolCall, output: Output) -> None:
    conversation.add(
        Finished(index, ToolResult(call.id, output.text, output.is_error), output.seen)
    )
