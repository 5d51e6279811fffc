"""One call of one tool: approval, intent, and what clients hear of it."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from outlay_protocol import events
from outlayd.providers.messages import ToolCall
from outlayd.runs import figures, wording
from outlayd.runs.entries import Intent, Place, is_in_script
from outlayd.runs.questions import ALLOWING, Attendant
from outlayd.runs.run import Run
from outlayd.runs.text import last_of, one_line
from outlayd.tools.access import questions
from outlayd.tools.base import Context, Effect, Output, ToolError
from outlayd.tools.oversight import after_interruption

FILES_CHANGED_MAX = 10_000
SHOWN_CHARS_MAX = 4000

_decode_object = msgspec.json.Decoder(dict[str, object]).decode


def reads(run: Run, call: ToolCall) -> bool:
    return _effect(run, call) == "read"


def _effect(run: Run, call: ToolCall) -> Effect | None:
    tool = run.tree.toolbox.tools.get(call.name)
    return tool.effect if tool else None


async def use(run: Run, place: Place, call: ToolCall, seen: Mapping[str, str]) -> Output:
    """The caller stores the output before it next waits."""
    if run.talk.intent != place and run.record.approval is None:
        announce(run, place, call)
    try:
        output = await _use(run, place, call, seen)
    except ToolError as error:
        output = Output(str(error), is_error=True)
    run.tree.questions.forget_approval(run)
    masked = partial(run.tree.toolbox.workspace.masked, person=Attendant(run))
    output = replace(output, text=masked(output.text), diff=output.diff and masked(output.diff))
    report(run, place, output, shown=_effect(run, call) == "command")
    return output


async def _use(run: Run, place: Place, call: ToolCall, seen: Mapping[str, str]) -> Output:
    toolbox = run.tree.toolbox
    context = Context(toolbox.workspace, run.name, seen, Attendant(run), exact=is_in_script(place))
    if run.talk.intent == place:
        await after_interruption(context, run.tree.record.started_at)
        raise ToolError(wording.OUTCOME_UNKNOWN)
    if call.name == "budget":
        return Output(figures.as_json(run))
    tool = toolbox.tools.get(call.name)
    if tool is None or call.name not in run.tool_names:
        raise no_such_tool(run, call.name)
    arguments = tool.parse(call.arguments)
    if tool.effect == "read":
        return await tool.run(context, arguments)
    for asks in await questions(tool, context, arguments):
        outcome = await run.tree.questions.approve(run, asks)
        if outcome not in ALLOWING:
            raise ToolError(wording.DENIED if outcome == "deny" else wording.UNATTENDED)
    return await _act(run, place, call, partial(tool.run, context, arguments))


async def _act(
    run: Run, place: Place, call: ToolCall, work: Callable[[], Awaitable[Output]]
) -> Output:
    host = run.host
    if host.draining:
        await trio.sleep_forever()
    with trio.CancelScope() as scope:
        host.acting.add(scope)
        try:
            run.talk.add(Intent(place))
            await host.store.commit()
            await trio.lowlevel.checkpoint_if_cancelled()
            with run.waiting("tool", summary(call, named=True)):
                return await work()
        finally:
            host.acting.remove(scope)
    raise ToolError(wording.OUTCOME_UNKNOWN)


def no_such_tool(run: Run, name: str) -> ToolError:
    names = ", ".join(run.tool_names)
    return ToolError(wording.NO_SUCH_TOOL.format(name=one_line(name, 80), names=names))


def announce(run: Run, place: Place, call: ToolCall) -> None:
    name = one_line(call.name, 80)
    run.tree.emit(events.ToolStarted(run.name, _call_name(run, place), name, summary(call)))


def report(run: Run, place: Place, output: Output, *, shown: bool = False) -> None:
    tree = run.tree
    error = one_line(output.text, 200) if output.is_error else None
    text = last_of(output.text, SHOWN_CHARS_MAX) if shown else None
    tree.emit(events.ToolEnded(run.name, _call_name(run, place), error, output.diff, text))
    changed = tree.record.files_changed
    if output.changed and output.changed not in changed and len(changed) < FILES_CHANGED_MAX:
        changed.append(output.changed)
        tree.save()


def _call_name(run: Run, place: Place) -> str:
    return ".".join(map(str, (run.name, run.talk.step, *place)))


def summary(call: ToolCall, *, named: bool = False) -> str:
    """Its first text argument, which for every built-in tool is the one that matters."""
    try:
        arguments = _decode_object(call.arguments)
    except (msgspec.DecodeError, RecursionError):
        arguments = {}
    known = (arguments.get(name) for name in ("command", "pattern", "path", "brief"))
    text = next((value for value in (*known, *arguments.values()) if isinstance(value, str)), "")
    return one_line(f"{call.name} {text}" if named else text, 100)
