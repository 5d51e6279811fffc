"""Answering a reply's tool calls.

Calls start in the reply's order. Helpers run beside everything after them, reads beside the reads
next to them, and a write or a command alone. Each result is stored as it comes, so after a restart
only what had none is looked at again.
"""

from collections.abc import Awaitable, Callable
from itertools import groupby

import msgspec
import trio

from outlay_protocol import events
from outlayd.providers.messages import ToolCall, ToolResult
from outlayd.runs import delegation, figures, wording
from outlayd.runs.entries import Finished, Intent
from outlayd.runs.run import Run, one_line
from outlayd.tools.access import question
from outlayd.tools.base import Context, Output, Tool, ToolError

Driver = Callable[[Run], Awaitable[None]]
Calls = list[tuple[int, ToolCall]]

FILES_CHANGED_MAX = 10_000


async def answer_tool_calls(run: Run, drive_helper: Driver) -> None:
    talk, tools = run.talk, run.tree.toolbox.tools
    assert talk.unanswered is not None
    calls = [pair for pair in enumerate(talk.unanswered.tool_calls) if pair[0] not in talk.finished]
    if len(calls) == 1 and calls[0][1].name != "delegate":
        await _answer(run, calls)
        return

    def reads(pair: tuple[int, ToolCall]) -> bool:
        return pair[1].name in tools and tools[pair[1].name].effect == "read"

    async def see_through(index: int, call: ToolCall, helper: Run) -> None:
        await drive_helper(helper)
        _finish(run, index, call, delegation.result(run, helper))

    # Findings may now come in, and the reserve must cover this reply before helpers spend.
    run.host.ledger.expect(run.budget, talk.quoter.quote, talk.size().bound)
    with run.waiting("helpers"):
        async with trio.open_nursery() as helpers:
            for together, group in groupby(calls, reads):
                if together:
                    await _answer(run, list(group))
                    continue
                for index, call in group:
                    if call.name != "delegate":
                        await _answer(run, [(index, call)])
                        continue
                    try:
                        helper = await delegation.start(run, index, call)
                        helpers.start_soon(see_through, index, call, helper)
                    except ToolError as error:
                        _announce(run, index, call)
                        _finish(run, index, call, Output(str(error), is_error=True))
            run.wait = "helpers"
            run.tree.changed()


async def _answer(run: Run, calls: Calls) -> None:
    """One call of any kind, or several reads."""
    tool = run.tree.toolbox.tools.get(calls[0][1].name)
    if tool and tool.effect != "read":
        await _answer_one(run, *calls[0])
        return
    with run.waiting("tool", _summary(calls[0][1], named=True)):
        if len(calls) == 1:
            await _answer_one(run, *calls[0])
            return
        async with trio.open_nursery() as reads:
            for index, call in calls:
                reads.start_soon(_answer_one, run, index, call)


async def _answer_one(run: Run, index: int, call: ToolCall) -> None:
    if run.talk.intent != index and run.record.approval is None:
        _announce(run, index, call)
    try:
        output = await _use(run, index, call)
    except ToolError as error:
        output = Output(str(error), is_error=True)
    if run.record.approval is not None:
        run.record.approval = None
        run.save()
    _finish(run, index, call, output)


async def _use(run: Run, index: int, call: ToolCall) -> Output:
    toolbox = run.tree.toolbox
    if run.talk.intent == index:
        raise ToolError(wording.OUTCOME_UNKNOWN)
    if call.name == "budget":
        return Output(figures.as_json(run))
    tool = toolbox.tools.get(call.name)
    if tool is None or call.name not in run.tool_names:
        names = ", ".join(run.tool_names)
        raise ToolError(wording.NO_SUCH_TOOL.format(name=one_line(call.name, 80), names=names))
    context, arguments = (
        Context(toolbox.workspace, run.name, run.talk.seen),
        tool.parse(call.arguments),
    )
    if tool.effect == "read":
        return await tool.run(context, arguments)
    if asks := await question(tool, context, arguments):
        await run.tree.questions.approve(run, asks)
    with run.waiting("tool", _summary(call, named=True)):
        return await _act(run, index, tool, context, arguments)


async def _act(run: Run, index: int, tool: Tool, context: Context, arguments: object) -> Output:
    host = run.host
    if host.draining:
        await trio.sleep_forever()
    with trio.CancelScope() as scope:
        host.acting.add(scope)
        try:
            run.talk.add(Intent(index))
            await host.store.commit()
            await trio.lowlevel.checkpoint_if_cancelled()
            return await tool.run(context, arguments)
        finally:
            host.acting.remove(scope)
    raise ToolError(wording.OUTCOME_UNKNOWN)


def _announce(run: Run, index: int, call: ToolCall) -> None:
    name = one_line(call.name, 80)
    run.tree.emit(events.ToolStarted(run.name, _call_name(run, index), name, _summary(call)))


def _finish(run: Run, index: int, call: ToolCall, output: Output) -> None:
    tree = run.tree
    if (run.talk.step, index) not in run.children:  # a helper has events of its own
        error = one_line(output.text, 200) if output.is_error else None
        tree.emit(events.ToolEnded(run.name, _call_name(run, index), error, output.diff))
    changed = tree.record.files_changed
    if output.changed and output.changed not in changed and len(changed) < FILES_CHANGED_MAX:
        changed.append(output.changed)
        tree.save()
    run.talk.add(Finished(index, ToolResult(call.id, output.text, output.is_error), output.seen))


def _call_name(run: Run, index: int) -> str:
    return f"{run.name}.{run.talk.step}.{index}"


def _summary(call: ToolCall, *, named: bool = False) -> str:
    """Its first text argument, which for every built-in tool is the one that matters."""
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        arguments = {}
    known = (arguments.get(name) for name in ("command", "pattern", "path", "brief"))
    text = next((value for value in (*known, *arguments.values()) if isinstance(value, str)), "")
    return one_line(f"{call.name} {text}" if named else text, 100)
