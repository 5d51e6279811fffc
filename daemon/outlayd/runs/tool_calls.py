"""Answering a reply's tool calls.

Calls start in the reply's order. Helpers run beside everything after them, reads beside the reads
next to them, and a write, a command or a script alone. Each result is stored as it comes, so after
a restart only what had none is looked at again.
"""

from collections import deque
from itertools import groupby

import trio

from outlayd.providers.messages import ToolCall, ToolResult
from outlayd.runs import delegation, tool_use, wording
from outlayd.runs.delegation import Driver
from outlayd.runs.entries import Finished
from outlayd.runs.run import Run
from outlayd.runs.scripting import run_script
from outlayd.tools.base import Output, ToolError

Calls = list[tuple[int, ToolCall]]


async def answer_tool_calls(run: Run, drive_helper: Driver) -> None:
    talk = run.talk
    assert talk.unanswered is not None
    calls = [pair for pair in enumerate(talk.unanswered.tool_calls) if pair[0] not in talk.finished]
    if all(tool_use.reads(run, call) for _, call in calls):
        await _read(run, calls)
        return

    async def see_through(index: int, call: ToolCall, helper: Run) -> None:
        await drive_helper(helper)
        _finish(run, index, call, delegation.result(run, helper))

    async def delegate(index: int, call: ToolCall) -> None:
        run.unstarted = unstarted
        try:
            helper = await delegation.start(run, (index,), call.arguments)
            helpers.start_soon(see_through, index, call, helper)
        except ToolError as error:
            tool_use.announce(run, (index,), call)
            tool_use.report(run, (index,), output := Output(str(error), is_error=True))
            _finish(run, index, call, output)
        unstarted.popleft()

    async def start(index: int, call: ToolCall) -> None:
        if call.name == "delegate":
            await delegate(index, call)
        elif call.name == "run_script":
            _finish(run, index, call, await run_script(run, index, call, drive_helper))
        else:
            await _use(run, index, call)

    unstarted = deque(call.arguments for _, call in calls if call.name == "delegate")
    if not run.is_script:
        # Findings may now come in, and the reserve must cover this reply before helpers spend.
        run.host.ledger.expect(run.budget, talk.quoter.quote, talk.size().bound)
    with run.waiting("helpers"):
        async with trio.open_nursery() as helpers:
            with run.waiting("start"):
                for reading, group in groupby(calls, lambda pair: tool_use.reads(run, pair[1])):
                    if reading:
                        await _read(run, list(group))
                    else:
                        for index, call in group:
                            await start(index, call)


def abandon_tool_calls(run: Run) -> None:
    """Give each call of a stopped step a result, so that the conversation can go on."""
    talk = run.talk
    for index, call in enumerate(talk.unanswered.tool_calls if talk.unanswered else ()):
        if talk.unanswered and index not in talk.finished:
            began = talk.intent[:1] == (index,) or call.name in ("delegate", "run_script")
            text = wording.OUTCOME_UNKNOWN if began else wording.NOT_RUN
            if helper := run.children.get((talk.step, index)):
                text = delegation.words_of(helper)
            _finish(run, index, call, Output(text, is_error=True))


async def _read(run: Run, calls: Calls) -> None:
    with run.waiting("tool", tool_use.summary(calls[0][1], named=True)):
        if len(calls) == 1:
            await _use(run, *calls[0])
            return
        async with trio.open_nursery() as reads:
            for index, call in calls:
                reads.start_soon(_use, run, index, call)


async def _use(run: Run, index: int, call: ToolCall) -> None:
    _finish(run, index, call, await tool_use.use(run, (index,), call, run.talk.seen))


def _finish(run: Run, index: int, call: ToolCall, output: Output) -> None:
    run.talk.add(Finished(index, ToolResult(call.id, output.text, output.is_error), output.seen))
